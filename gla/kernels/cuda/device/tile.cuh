// One panel of weights times one block of rows, left in shared memory for the kernel to finish.
#pragma once

#include "intrinsics.cuh"
#include "lanes.cuh"

namespace gla::cuda {

// The padding spreads a fragment's rows over the banks.
template <int kRows>
using Tile = float[kRows][kPanel + 4];

// Eight warps share the work by rows and by depth. With few rows all split the depth, which
// keeps enough loads in flight to stream the weights at the memory's rate.
template <int kRows>
struct WarpShare {
  static constexpr int kRowWarps = kRows == kFewRows ? 1 : 4;
  static constexpr int kDepthWarps = kTileThreads / 32 / kRowWarps;
  static constexpr int kGroups = kRows / kRowWarps / 8;  // of eight rows
  static constexpr int kUnroll = kRows == kFewRows ? 2 : 1;

  __device__ static int first_row() { return warp_index() % kRowWarps * kGroups * 8; }
  __device__ static int depth_share() { return warp_index() / kRowWarps; }

  // Calls add(is_first) in one share after another, so sums have the same order on every run.
  template <typename Add>
  __device__ static void in_turns(Add add) {
    for (int turn = 0; turn < kDepthWarps; ++turn) {
      if (turn == depth_share()) add(turn == 0);
      __syncthreads();
    }
  }
};

template <int kRows>
__device__ void multiply_halves(const void* weights, Operand inputs, int first_row, int rows,
                                Tile<kRows>& tile) {
  using Share = WarpShare<kRows>;
  const int lane = lane_index(), own_row = Share::first_row(), steps = inputs.depth / kDepthStep;
  const uint4* a = static_cast<const uint4*>(weights) + Index{blockIdx.x} * steps * 256 + lane;
  const uint4* b =
      static_cast<const uint4*>(inputs.data) + Index{(first_row + own_row) / 8} * steps * 32 + lane;
  float sums[Share::kGroups][4][4] = {};
#pragma unroll Share::kUnroll
  for (int step = own_row < rows ? Share::depth_share() : steps; step < steps;
       step += Share::kDepthWarps) {
    uint4 columns[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) columns[i] = __ldg(a + (step * 8 + i) * 32);
#pragma unroll
    for (int group = 0; group < Share::kGroups; ++group) {
      const uint4 x = __ldg(b + (group * steps + step) * 32);
#pragma unroll
      for (int i = 0; i < 4; ++i) mma(sums[group][i], columns[i], x.x, x.y);
#pragma unroll
      for (int i = 0; i < 4; ++i) mma(sums[group][i], columns[4 + i], x.z, x.w);
    }
  }
  Share::in_turns([&](bool is_first) {
#pragma unroll
    for (int i = 0; i < Share::kGroups * 16; ++i) {
      const int group = i / 16, fragment = i / 4 % 4, part = i % 4;
      float& cell = tile[own_row + group * 8 + lane % 4 * 2 + part % 2]
                        [fragment * 16 + part / 2 * 8 + lane / 4];
      cell = sums[group][fragment][part] + (is_first ? 0.f : cell);
    }
  });
}

__device__ inline float add_dot(float sum, const float4& a, const float4& b) {
  return fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sum))));
}

// Plain fp32: tensor cores would round the inputs to TF32. A lane has two columns.
template <int kRows>
__device__ void multiply_floats(const void* weights, Operand inputs, int first_row, int rows,
                                Tile<kRows>& tile) {
  using Share = WarpShare<kRows>;
  const int lane = lane_index(), own_row = Share::first_row(), steps = inputs.depth / 4;
  const float4* a = static_cast<const float4*>(weights) + Index{blockIdx.x} * steps * kPanel + lane;
  const float4* b = static_cast<const float4*>(inputs.data) + Index{first_row + own_row} * steps;
  float sums[Share::kGroups * 8][2] = {};
#pragma unroll Share::kUnroll
  for (int step = own_row < rows ? Share::depth_share() : steps; step < steps;
       step += Share::kDepthWarps) {
    const float4 left = __ldg(a + step * kPanel), right = __ldg(a + step * kPanel + 32);
#pragma unroll
    for (int group = 0; group < Share::kGroups; ++group) {
      if (own_row + group * 8 >= rows) continue;
#pragma unroll
      for (int row = group * 8; row < group * 8 + 8; ++row) {
        const float4 x = __ldg(b + row * steps + step);
        sums[row][0] = add_dot(sums[row][0], left, x);
        sums[row][1] = add_dot(sums[row][1], right, x);
      }
    }
  }
  Share::in_turns([&](bool is_first) {
#pragma unroll
    for (int i = 0; i < Share::kGroups * 16; ++i) {
      float& cell = tile[own_row + i / 2][i % 2 * 32 + lane];
      cell = sums[i / 2][i % 2] + (is_first ? 0.f : cell);
    }
  });
}

// The block's place in the grid (x is the panel), its product, and ways to go over the result.
template <bool kHalf, int kRows>
struct Block {
  __device__ Block(int total_rows, Tile<kRows>& tile)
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
  }

  // Calls visit(row of the whole batch, column of the panel, value).
  template <typename Visit>
  __device__ void for_each(Visit visit) const {
    for (int i = thread_index(); i < rows * kPanel; i += kTileThreads) {
      visit(first_row + i / kPanel, i % kPanel, tile[i / kPanel][i % kPanel]);
    }
  }

  __device__ void keep(float* table, int panels, int table_panel) const {
    for_each([&](int row, int column, float value) {
      table[(Index{row} * panels + table_panel) * kPanel + column] = value;
    });
  }

  const int panel, first_row, rows;
  Tile<kRows>& tile;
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
