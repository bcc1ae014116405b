// One panel of weights times one block of rows, left in shared memory for the kernel to finish.
#pragma once

#include "intrinsics.cuh"
#include "lanes.cuh"

namespace gla::cuda {

constexpr int kTileWarps = kTileThreads / 32;
constexpr int kStages = 3;
constexpr int kWeightsAStep = kPanel * kDepthStep / 8;  // in fp16, as uint4s
static_assert(kWeightsAStep == kTileThreads && kTileWarps * kFewRows == kManyRows);

// With few rows the warps split the depth, which keeps enough loads in flight to stream the
// weights at the memory's rate. With many they split the result.
template <int kRows>
constexpr int kDepthShares = kManyRows / kRows;

// One step of depth of both fp16 operands.
struct Stage {
  uint4 weights[kWeightsAStep];
  uint4 inputs[kManyRows / 8 * 32];
};

// Under 48 KB, so it is static, and two blocks fit an SM from sm_80 on.
union Tile {
  Stage stages[kStages];
  float sums[kManyRows][kPanel + 4];  // [share, row] padded to spread a fragment over the banks
};

// Calls use(stage) for each step, while the next steps are on their way. Ends in a barrier.
template <typename Use>
__device__ void for_each_stage(const uint4* weights, const uint4* inputs, int steps, int rows,
                               Tile& tile, Use use) {
  const auto fetch = [&](int step) {
    if (step < steps) {
      Stage& stage = tile.stages[step % kStages];
      copy_async(&stage.weights[thread_index()], weights + step * kWeightsAStep + thread_index());
#pragma unroll
      for (int i = 0; i < kManyRows / 8; i += kTileWarps) {
        const int group = i + warp_index();
        if (group * 8 >= rows) continue;
        copy_async(&stage.inputs[group * 32 + lane_index()],
                   inputs + (group * steps + step) * 32 + lane_index());
      }
    }
    commit_copies();
  };
  for (int step = 0; step < kStages - 1; ++step) fetch(step);
  for (int step = 0; step < steps; ++step) {
    wait_for_copies<kStages - 2>();
    __syncthreads();  // this step has arrived whole, and every warp has left the one before
    fetch(step + kStages - 1);
    use(tile.stages[step % kStages]);
  }
  __syncthreads();
}

// A warp has groups of 8 rows by fragments of 16 columns: 2 by 4 with few rows, 4 by 2 with many.
template <int kRows>
__device__ void multiply_halves(const void* weights, Operand inputs, int first_row, int rows,
                                Tile& tile) {
  constexpr bool kIsFew = kRows == kFewRows;
  constexpr int kGroups = kIsFew ? 2 : 4, kFragments = 8 / kGroups;
  const int warp = warp_index(), lane = lane_index(), steps = inputs.depth / kDepthStep;
  const int share = kIsFew ? warp : 0, first_group = kIsFew ? 0 : warp % 4 * kGroups,
            first_fragment = kIsFew ? 0 : warp / 4 * kFragments;
  const uint4* a = static_cast<const uint4*>(weights) + Index{blockIdx.x} * steps * kWeightsAStep;
  const uint4* b = static_cast<const uint4*>(inputs.data) + Index{first_row / 8} * steps * 32;
  const bool has_rows = first_group * 8 < rows;

  float sums[kGroups][kFragments][4] = {};
  const auto add_step = [&](const uint4* step_a, const uint4* step_b, int group_stride) {
    uint4 columns[2][kFragments];
#pragma unroll
    for (int i = 0; i < 2 * kFragments; ++i) {
      const int half = i / kFragments, fragment = i % kFragments;
      columns[half][fragment] = step_a[(half * 4 + first_fragment + fragment) * 32 + lane];
    }
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      const uint4 x = step_b[(first_group + group) * group_stride + lane];
#pragma unroll
      for (int i = 0; i < kFragments; ++i) mma(sums[group][i], columns[0][i], x.x, x.y);
#pragma unroll
      for (int i = 0; i < kFragments; ++i) mma(sums[group][i], columns[1][i], x.z, x.w);
    }
  };
  if constexpr (!kIsFew && kHasAsyncCopies) {
    for_each_stage(a, b, steps, rows, tile, [&](const Stage& stage) {
      if (has_rows) add_step(stage.weights, stage.inputs, 32);
    });
  } else {
#pragma unroll 2
    for (int step = has_rows ? share : steps; step < steps; step += kDepthShares<kRows>)
      add_step(a + step * kWeightsAStep, b + step * 32, steps * 32);
  }

#pragma unroll
  for (int i = 0; i < kGroups * kFragments * 4; ++i) {
    const int group = i / 4 / kFragments, fragment = i / 4 % kFragments, part = i % 4;
    const int row = (first_group + group) * 8 + lane % 4 * 2 + part % 2;
    const int column = (first_fragment + fragment) * 16 + part / 2 * 8 + lane / 4;
    tile.sums[share * kRows + row][column] = sums[group][fragment][part];
  }
}

__device__ inline float add_dot(float sum, const float4& a, const float4& b) {
  return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
}

// Plain fp32: tensor cores would round the inputs to TF32. A lane has two columns of 16 rows.
template <int kRows>
__device__ void multiply_floats(const void* weights, Operand inputs, int first_row, int rows,
                                Tile& tile) {
  const int warp = warp_index(), lane = lane_index(), steps = inputs.depth / 4;
  const int share = warp * kFewRows / kRows, own_row = warp * kFewRows % kRows;
  const float4* a = static_cast<const float4*>(weights) + Index{blockIdx.x} * steps * kPanel + lane;
  const float4* b = static_cast<const float4*>(inputs.data) + Index{first_row + own_row} * steps;
  float sums[kFewRows][2] = {};

  // Only the weights are loaded a step ahead: unrolling would load the rows too, and spill.
  int step = own_row < rows ? share : steps;
  float4 next_left{}, next_right{};
  const auto fetch = [&](int of_step) {
    if (of_step < steps) next_left = a[of_step * kPanel], next_right = a[of_step * kPanel + 32];
  };
  fetch(step);
#pragma unroll 1
  for (; step < steps; step += kDepthShares<kRows>) {
    const float4 left = next_left, right = next_right;
    fetch(step + kDepthShares<kRows>);
#pragma unroll
    for (int group = 0; group < kFewRows; group += 8) {
      if (own_row + group >= rows) continue;
#pragma unroll
      for (int row = group; row < group + 8; ++row) {
        const float4 x = b[row * steps + step];
        sums[row][0] = add_dot(sums[row][0], left, x);
        sums[row][1] = add_dot(sums[row][1], right, x);
      }
    }
  }
#pragma unroll
  for (int i = 0; i < kFewRows * 2; ++i)
    tile.sums[warp * kFewRows + i / 2][i % 2 * 32 + lane] = sums[i / 2][i % 2];
}

// Asks L2 for this block's panel. No launch writes weights, so this need not wait for any.
template <bool kHalf>
__device__ void prefetch_panel(const void* weights, int depth) {
  constexpr int kLine = 128;
  const int bytes = depth * kPanel * (kHalf ? 2 : 4);
  const char* panel = static_cast<const char*>(weights) + Index{blockIdx.x} * bytes;
#pragma unroll 1
  for (int at = thread_index() * kLine; at < bytes; at += kTileThreads * kLine)
    prefetch(panel + at);
}

// The block's place in the grid (x is the panel), its product, and ways to go over the result.
template <bool kHalf, int kRows>
struct Block {
  __device__ Block(int total_rows, Tile& tile)
      : panel(blockIdx.x),
        first_row(blockIdx.y * kRows),
        rows(min(kRows, total_rows - first_row)),
        tile(tile) {}

  // Ends in a barrier.
  __device__ void multiply(const void* weights, Operand inputs) const {
    if constexpr (kHalf) {
      multiply_halves<kRows>(weights, inputs, first_row, rows, tile);
    } else {
      multiply_floats<kRows>(weights, inputs, first_row, rows, tile);
    }
    __syncthreads();
  }

  // The shares are added in order, so a result has the same bits on every run.
  __device__ float at(int own_row, int column) const {
    float sum = tile.sums[own_row][column];
#pragma unroll
    for (int share = 1; share < kDepthShares<kRows>; ++share)
      sum += tile.sums[share * kRows + own_row][column];
    return sum;
  }

  // Calls visit(row of the whole batch, column of the panel, value).
  template <typename Visit>
  __device__ void for_each(Visit visit) const {
#pragma unroll 1
    for (int i = thread_index(); i < rows * kPanel; i += kTileThreads) {
      visit(first_row + i / kPanel, i % kPanel, at(i / kPanel, i % kPanel));
    }
  }

  __device__ void keep(float* table, int panels, int table_panel) const {
    for_each([&](int row, int column, float value) {
      table[(Index{row} * panels + table_panel) * kPanel + column] = value;
    });
  }

  const int panel, first_row, rows;
  Tile& tile;
};

// Returns whether the value is finite in the operand's precision.
__device__ inline bool store_input(bool half, Operand operand, int row, int k, float value) {
  const Index index = input_index(half, operand.depth, row, k);
  if (half) {
    static_cast<unsigned short*>(operand.data)[index] = half_from_float(value);
  } else {
    static_cast<float*>(operand.data)[index] = value;
  }
  return half ? fabsf(value) <= 65504.f : fabsf(value) < infinity();
}

}  // namespace gla::cuda
