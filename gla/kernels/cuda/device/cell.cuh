// Attention and the LSTM cell update, as pieces that the kernels fuse.
#pragma once

#include "tile.cuh"

namespace gla::cuda {

// The hardware's exponential is good to about 1e-6 here, well inside the parity limits.
__device__ inline float sigmoid(float x) { return __fdividef(1.f, 1.f + __expf(-x)); }
__device__ inline float hyperbolic_tangent(float x) { return 2.f * sigmoid(2.f * x) - 1.f; }

__device__ inline int row_capacity(const StepArguments& s) { return s.photos * s.beam; }

__device__ inline float* attention_of(const StepArguments& s, int step, int row) {
  return s.attention + (Index{step} * row_capacity(s) + row) * s.features;
}

// The column of a unit's input gate in a row of gates. The other gates follow kUnits apart.
__device__ inline Index gate_column(const StepArguments& s, int row, int unit) {
  return (Index{row} * s.gate_panels + unit / kUnits) * kPanel + unit % kUnits;
}

// Adds the parent's recurrent gates, updates the cell, and stores the output as a product's input.
__device__ inline void update_cell(const StepArguments& s, int step, int row, int parent, int unit,
                                   float (&gates)[4], const float* recurrent, float* cells,
                                   Operand outputs) {
  const auto cell_of = [&](int of_step, int of_row) {
    return cells + (Index{of_step & 1} * row_capacity(s) + of_row) * s.gate_panels * kUnits + unit;
  };
  float cell = 0;
  if (parent >= 0) {
    cell = *cell_of(step - 1, parent);
#pragma unroll
    for (int gate = 0; gate < 4; ++gate)
      gates[gate] += recurrent[gate_column(s, parent, unit) + gate * kUnits];
  }
  cell = sigmoid(gates[1]) * cell + sigmoid(gates[0]) * hyperbolic_tangent(gates[2]);
  *cell_of(step, row) = cell;
  store_input(s.half, outputs, row, unit, sigmoid(gates[3]) * hyperbolic_tangent(cell));
}

// The whole block fills weights [count, F] for rows[0 .. count). Ends in a barrier.
__device__ inline void attend(const StepArguments& s, const Row* rows, int count, float* weights) {
  const int warps = thread_count() / 32, lane = lane_index(), stride = s.query_panels * kPanel;
  for (int pair = warp_index(); pair < count * s.features; pair += warps) {
    const Row row = rows[pair / s.features];
    const int feature = row.photo * s.features + pair % s.features;
    float relevance = -infinity();
    if (s.visible[feature]) {
      const float* key = s.keys + Index{feature} * stride;
      const float* query = s.queries + Index{max(row.parent, 0)} * stride;
      float sum = 0;
#pragma unroll 8
      for (int i = lane; i < s.attention_width; i += 32) {
        sum +=
            s.attention_score[i] * hyperbolic_tangent(key[i] + (row.parent < 0 ? 0.f : query[i]));
      }
      relevance = sum_over<32>(sum);
    }
    if (lane == 0) weights[pair] = relevance;
  }
  __syncthreads();

  for (int row = warp_index(); row < count; row += warps) {
    float* own = weights + row * s.features;
    float largest = -infinity(), sum = 0;
    for (int i = lane; i < s.features; i += 32) largest = fmaxf(largest, own[i]);
    largest = largest_over<32>(largest);
    for (int i = lane; i < s.features; i += 32) sum += own[i] = expf(own[i] - largest);
    sum = sum_over<32>(sum);
    for (int i = lane; i < s.features; i += 32) own[i] /= sum;
  }
  __syncthreads();
}

}  // namespace gla::cuda
