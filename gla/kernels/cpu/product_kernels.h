// The products of a fused network. Work goes by tiles of kNetworkTileRows rows
// and one strip of columns. Every row is treated alike, so how tasks divide them changes nothing.
#pragma once

#include "row_kernels.h"

constexpr int kStrip = 2 * kLanes, kLineFloats = kLine / sizeof(float);
static_assert(kNetworkTileRows <= kMostTileRows && kStrip <= kColumnPadding);

// Two vectors of columns, `second` apart, whose inputs are `stride` apart.
struct FloatStrip {
  const float* first;
  size_t second;
  size_t stride;
};

// A float product's weights for the strip at `column`, from its input `first` on.
inline FloatStrip weights_of(const Task& task, int column, int first) {
  const Matrix& weights = task.operation->weights;
  const float* panel = row_of(task, weights, column / kPanelColumns);
  const size_t second = kLanes < kPanelColumns ? kLanes : weights.stride;
  return {panel + first * kPanelColumns + column % kPanelColumns, second, kPanelColumns};
}

inline void sum_float_tile(const float* inputs, size_t input_stride, FloatStrip strip, int depth,
                           float* outputs, size_t output_stride) {
  Floats sums[kNetworkTileRows][2] = {};
  for (ptrdiff_t k = 0; k < depth; ++k, strip.first += strip.stride) {
    const Floats columns[2] = {load(strip.first), load(strip.first + strip.second)};
#pragma GCC unroll 16
    for (int row = 0; row < kNetworkTileRows; ++row) {
      const Floats input = splat(inputs[row * input_stride + k]);
      sums[row][0] = multiply_add(input, columns[0], sums[row][0]);
      sums[row][1] = multiply_add(input, columns[1], sums[row][1]);
    }
  }
#pragma GCC unroll 32
  for (int i = 0; i < 2 * kNetworkTileRows; ++i) {
    store(outputs + i / 2 * output_stride + i % 2 * kLanes, sums[i / 2][i % 2]);
  }
}

// The epilogue: scales, bias, residual and activation. `steps` is null if the sums are floats.
template <int kActivation>
void finish_tile(const Task& task, int first_row, int column, const float* sums,
                 const float* steps) {
  const Operation& operation = *task.operation;
  const Activate<kActivation> activate(operation);
  const float* scale = row_of(task, operation.output_affine, 0) + column;
  const float* bias = row_of(task, operation.output_affine, 1) + column;
  const Floats scales[2] = {load(scale), load(scale + kLanes)};
  const Floats biases[2] = {load(bias), load(bias + kLanes)};
  const bool has_residual = operation.residual.rows;
  const float* residual = row_of(task, operation.residual, first_row) + column;
  float* result = result_row(task, first_row) + column;
  const size_t residual_stride = operation.residual.stride, stride = operation.result.stride;
  const int rows = smaller(kNetworkTileRows, task.end_row - first_row);
  for (int row = 0; row < rows; ++row, residual += residual_stride, result += stride) {
#pragma GCC unroll 2
    for (int part = 0; part < 2; ++part) {
      Floats value = load(sums + row * kStrip + part * kLanes);
      if (steps) value = __builtin_convertvector(Sums(value), Floats) * steps[row];
      value = multiply_add(value, scales[part], biases[part]);
      if (has_residual) value += load(residual + part * kLanes);
      store(result + part * kLanes, activate(value));
    }
  }
}

constexpr decltype(&finish_tile<kRelu>) kFinishers[] = {finish_tile<kNoActivation>,
                                                        finish_tile<kRelu>, finish_tile<kGated>};

// Asks for what a tile's epilogue will read and write.
inline void fetch_tile(const Task& task, int first_row, int column) {
  const Operation& operation = *task.operation;
  const int end_row = smaller(first_row + kNetworkTileRows, operation.result.rows);
  for (int row = first_row; row < end_row; ++row) {
    for (int line = column; line < column + kStrip; line += kLineFloats) {
      __builtin_prefetch(result_row(task, row) + line);
      if (operation.residual.rows) __builtin_prefetch(row_of(task, operation.residual, row) + line);
    }
  }
}

// The first of the source's rows that the next task reads and this one does not.
inline const float* upcoming_source(const Task& task) {
  const Operation& operation = *task.operation;
  const Window& window = operation.window;
  const int place[2] = {task.end_row / window.result_width, task.end_row % window.result_width};
  const int under = row_under(window, place, {window.kernel[0] - 1, window.kernel[1] - 1});
  return row_of(task, operation.source, under < 0 ? 0 : under);
}

inline void run_product(const Task& task) {
  const Operation& operation = *task.operation;
  const bool is_int8 = operation.kind == kInt8Product;
  const int depth = depth_of(operation), rows = task.end_row - task.first_row;
  const int tiles = (rows + kNetworkTileRows - 1) / kNetworkTileRows;
  // Rows past the last keep whatever the scratch held. Their sums are never used.
  float* const steps = task.scratch;
  float* const floats = steps + padded(rows, kGroupInputs);
  uint8_t* const bytes = reinterpret_cast<uint8_t*>(floats + depth);
  for (int row = 0; row < rows; ++row) {
    steps[row] = prepare_row(task, task.first_row + row, floats + (is_int8 ? 0 : row * depth));
    if (!is_int8) continue;
    const int within = row % kNetworkTileRows;
    quantise_row(floats, depth, steps[row], bytes + (row - within) * depth + within * kGroupInputs);
  }

  constexpr int kPanelsAStrip = (kStrip + kPanelColumns - 1) / kPanelColumns;
  // The tiles share the fetching of what comes next: a strip's weights, or else a task's rows.
  int64_t lines = kPanelsAStrip * kGroupBytes / kLine, sharers = tiles;
  const float* upcoming = nullptr;
  if (task.streams_rows) {
    upcoming = upcoming_source(task);
    lines = int64_t{rows} * operation.window.strides[1] * operation.source.stride / kLineFloats;
    sharers *= depth / kGroupInputs * padded(task.end_column - task.first_column, kStrip) / kStrip;
  }
  const int lines_a_group = (lines + sharers - 1) / sharers;
  alignas(64) float sums[kNetworkTileRows * kStrip];
  for (int column = task.first_column; column < task.end_column; column += kStrip) {
    const float* panel = row_of(task, operation.weights, column / kPanelColumns);
    const float* strip = panel + column % kPanelColumns;
    if (!task.streams_rows) upcoming = panel + kPanelsAStrip * operation.weights.stride;
    for (int row = 0; row < rows; row += kNetworkTileRows) {
      fetch_tile(task, (task.streams_rows ? task.end_row : task.first_row) + row, column);
      if (is_int8) {
        task.sum_tile({bytes + row * depth, reinterpret_cast<const int8_t*>(strip), depth, sums,
                       upcoming, lines_a_group, rows - row});
        upcoming += lines_a_group * kLineFloats * (depth / kGroupInputs);
      } else {
        sum_float_tile(floats + row * depth, depth, weights_of(task, column, 0), depth, sums,
                       kStrip);
      }
      kFinishers[operation.activation](task, task.first_row + row, column, sums,
                                       is_int8 ? steps + row : nullptr);
    }
  }
}
