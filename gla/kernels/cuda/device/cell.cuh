// The LSTM cell update, as pieces that the kernels fuse.
#pragma once

#include "tile.cuh"

namespace gla::cuda {

// The hardware's exponential is good to about 1e-6 here, well inside the parity limits.
__device__ inline float sigmoid(float x) { return __fdividef(1.f, 1.f + __expf(-x)); }
__device__ inline float hyperbolic_tangent(float x) { return 2.f * sigmoid(2.f * x) - 1.f; }

// The column of a unit's input gate in a row of gates. The other gates follow kUnits apart.
__device__ inline Index gate_column(const StepArguments& s, int row, int unit) {
  return (Index{row} * s.gate_panels + unit / kUnits) * kPanel + unit % kUnits;
}

__device__ inline Index cell_index(const StepArguments& s, int step, int row, int unit) {
  return (Index{step & 1} * row_capacity(s) + row) * s.gate_panels * kUnits + unit;
}

// What a unit takes from its parent row. It is read apart from the update, so that several units'
// loads can be in flight before the first store.
struct Inherited {
  float cell;
  float gates[4];
};

__device__ inline Inherited inherit(const StepArguments& s, int step, int parent, int unit,
                                    const float* recurrent, const float* cells) {
  const int row = max(parent, 0);  // a branch around the loads would keep them apart
  const float* gates = recurrent + gate_column(s, row, unit);
  const Inherited loaded = {cells[cell_index(s, step - 1, row, unit)],
                            {gates[0], gates[kUnits], gates[2 * kUnits], gates[3 * kUnits]}};
  return parent < 0 ? Inherited{} : loaded;
}

// Stores the new cell, and the output as a product's input.
__device__ inline void update_cell(const StepArguments& s, int step, int row, int unit,
                                   float (&gates)[4], const Inherited& inherited, float* cells,
                                   Operand outputs) {
#pragma unroll
  for (int gate = 0; gate < 4; ++gate) gates[gate] += inherited.gates[gate];
  const float cell =
      sigmoid(gates[1]) * inherited.cell + sigmoid(gates[0]) * hyperbolic_tangent(gates[2]);
  cells[cell_index(s, step, row, unit)] = cell;
  store_input(s.half, outputs, row, unit, sigmoid(gates[3]) * hyperbolic_tangent(cell));
}

}  // namespace gla::cuda
