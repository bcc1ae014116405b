// A float 3x3 convolution by Winograd's F(4x4, 3x3), with a quarter of the multiplications. Each
// patch of 6x6 inputs is transformed, meets the weights in 36 products, and gives 4x4 results.
// A task's rows count patches.
#pragma once

#include "product_kernels.h"

static_assert(kPatchResults <= kNetworkTileRows, "finish_tile takes one row of a patch");

// Along one axis of a patch, in place.
inline void transform_inputs(Floats* values, int step) {
  const Floats d0 = values[0], d1 = values[step], d2 = values[2 * step], d3 = values[3 * step],
               d4 = values[4 * step], d5 = values[5 * step];
  const Floats four = splat(4.f), even = multiply_add(-four, d2, d4), near_even = d4 - d2;
  const Floats odd = multiply_add(-four, d1, d3), near_odd = d3 - d1;
  values[0] = multiply_add(four, d0 - d2, near_even);
  values[step] = even + odd;
  values[2 * step] = even - odd;
  values[3 * step] = multiply_add(splat(2.f), near_odd, near_even);
  values[4 * step] = multiply_add(splat(-2.f), near_odd, near_even);
  values[5 * step] = multiply_add(-four, near_odd, d5 - d3);
}

// Likewise, into the first four of the six.
inline void transform_sums(Floats* values, int step) {
  const Floats inner = values[step] + values[2 * step], inner_odd = values[step] - values[2 * step];
  const Floats outer = values[3 * step] + values[4 * step];
  const Floats outer_odd = values[3 * step] - values[4 * step];
  values[0] += inner + outer;
  values[step] = multiply_add(splat(2.f), outer_odd, inner_odd);
  values[2 * step] = multiply_add(splat(4.f), outer, inner);
  values[3 * step] = multiply_add(splat(8.f), outer_odd, inner_odd) + values[5 * step];
}

// Where a patch's first result lies.
struct Corner {
  Corner(const Window& window, int patch) {
    const int across = patches_along(window.result_width);
    place[0] = patch / across * kPatchResults, place[1] = patch % across * kPatchResults;
  }

  int place[2];
};

// Writes [points, channels], with the points `stride` apart.
inline void prepare_patch(const Task& task, int patch, float* points, size_t stride) {
  const Operation& operation = *task.operation;
  const Corner corner(operation.window, patch);
  const float* rows[kPatchPoints];
  for (int i = 0; i < kPatchPoints; ++i) {
    const int under = row_under(operation.window, corner.place, {i / kPatchSide, i % kPatchSide});
    rows[i] = under < 0 ? nullptr : row_of(task, operation.source, under);
  }
  for (int channel = 0; channel < operation.source.columns; channel += kLanes) {
    Floats values[kPatchPoints];
#pragma GCC unroll 36
    for (int i = 0; i < kPatchPoints; ++i) values[i] = rows[i] ? load(rows[i] + channel) : Floats{};
#pragma GCC unroll 6
    for (int y = 0; y < kPatchSide; ++y) transform_inputs(values + y * kPatchSide, 1);
#pragma GCC unroll 6
    for (int x = 0; x < kPatchSide; ++x) transform_inputs(values + x, kPatchSide);
#pragma GCC unroll 36
    for (int i = 0; i < kPatchPoints; ++i) store(points + i * stride + channel, values[i]);
  }
}

// Reads [points, columns], with the points `stride` apart. An edge may cut the patch off.
inline void finish_patch(const Task& task, int patch, const float* points, size_t stride) {
  const Operation& operation = *task.operation;
  const Corner corner(operation.window, patch);
  const int width = operation.window.result_width, height = operation.result.rows / width;
  alignas(64) float sums[kPatchResults][kPatchResults][kStrip];
  Task line = task;
  for (int column = task.first_column; column < task.end_column; column += kStrip) {
    for (int lane = 0; lane < kStrip; lane += kLanes) {
      Floats values[kPatchPoints];
#pragma GCC unroll 36
      for (int i = 0; i < kPatchPoints; ++i) values[i] = load(points + i * stride + column + lane);
#pragma GCC unroll 6
      for (int x = 0; x < kPatchSide; ++x) transform_sums(values + x, kPatchSide);
#pragma GCC unroll 4
      for (int y = 0; y < kPatchResults; ++y) {
        transform_sums(values + y * kPatchSide, 1);
#pragma GCC unroll 4
        for (int x = 0; x < kPatchResults; ++x) {
          store(sums[y][x] + lane, values[y * kPatchSide + x]);
        }
      }
    }
    for (int y = 0; y < smaller(kPatchResults, height - corner.place[0]); ++y) {
      const int first = (corner.place[0] + y) * width + corner.place[1];
      line.end_row = first + smaller(kPatchResults, width - corner.place[1]);
      kFinishers[operation.activation](line, first, column, &sums[y][0][0], nullptr);
    }
  }
}

inline void run_winograd(const Task& task) {
  const Operation& operation = *task.operation;
  const int patches = task.end_row - task.first_row, channels = operation.source.columns;
  const int room = padded(channels, kGroupInputs), rows = padded(patches, kNetworkTileRows);
  // Both are [points, rows, width]. Rows past the last keep whatever the scratch held.
  const size_t input_width = winograd_width(channels),
               input_point = rows * input_width + kLineFloats;
  const size_t sum_width = winograd_width(operation.result.columns);
  const size_t sum_point = rows * sum_width + kLineFloats;
  float *const inputs = task.scratch, *const sums = inputs + kPatchPoints * input_point;

  for (int row = 0; row < patches; ++row) {
    prepare_patch(task, task.first_row + row, inputs + row * input_width, input_point);
  }
  for (int point = 0; point < kPatchPoints; ++point) {
    for (int column = task.first_column; column < task.end_column; column += kStrip) {
      const FloatStrip strip = weights_of(task, column, point * room);
      for (int row = 0; row < patches; row += kNetworkTileRows) {
        sum_float_tile(inputs + point * input_point + row * input_width, input_width, strip,
                       channels, sums + point * sum_point + row * sum_width + column, sum_width);
      }
    }
  }
  for (int row = 0; row < patches; ++row) {
    finish_patch(task, task.first_row + row, sums + row * sum_width, sum_point);
  }
}
