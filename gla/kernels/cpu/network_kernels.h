// The products and the attention of a fused network. Work goes by tiles of kNetworkTileRows rows
// and one strip of columns. Every row is treated alike, so how tasks divide them changes nothing.
#pragma once

#include "row_kernels.h"

constexpr int kStrip = 2 * kLanes;
static_assert(kNetworkTileRows <= kMostTileRows && kStrip <= kColumnPadding);

// Two vectors of columns, `second` apart, whose inputs are `stride` apart.
struct FloatStrip {
  const float* first;
  size_t second;
  size_t stride;
};

inline void sum_float_tile(const float* inputs, size_t input_stride, FloatStrip strip, int depth,
                           float* outputs, size_t output_stride) {
  Floats sums[kNetworkTileRows][2] = {};
#pragma GCC unroll 2
  for (int k = 0; k < depth; ++k, strip.first += strip.stride) {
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

// Asks for what a tile's epilogue reads and writes, which arrives while its sums are made.
inline void fetch_tile(const Task& task, int first_row, int column) {
  const Operation& operation = *task.operation;
  for (int row = first_row; row < smaller(first_row + kNetworkTileRows, task.end_row); ++row) {
    for (int line = column; line < column + kStrip; line += kLine / sizeof(float)) {
      __builtin_prefetch(result_row(task, row) + line);
      if (operation.residual.rows) __builtin_prefetch(row_of(task, operation.residual, row) + line);
    }
  }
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

  constexpr decltype(&finish_tile<kRelu>) kFinishers[] = {finish_tile<kNoActivation>,
                                                          finish_tile<kRelu>, finish_tile<kGated>};
  constexpr int kPanelsAStrip = (kStrip + kPanelColumns - 1) / kPanelColumns;
  // The tiles share the fetching of the next strip's weights.
  const int lines_a_group = (kPanelsAStrip * kGroupBytes / kLine + tiles - 1) / tiles;
  alignas(64) float sums[kNetworkTileRows * kStrip];
  for (int column = task.first_column; column < task.end_column; column += kStrip) {
    const float* panel = row_of(task, operation.weights, column / kPanelColumns);
    const float* strip = panel + column % kPanelColumns;
    const char* upcoming =
        reinterpret_cast<const char*>(panel + kPanelsAStrip * operation.weights.stride);
    for (int row = 0; row < rows; row += kNetworkTileRows) {
      fetch_tile(task, task.first_row + row, column);
      if (is_int8) {
        task.sum_tile({bytes + row * depth, reinterpret_cast<const int8_t*>(strip), depth, sums,
                       upcoming, task.fetches_weights ? lines_a_group : 0});
        upcoming += lines_a_group * kLine * (depth / kGroupInputs);
      } else {
        const size_t second = kLanes < kPanelColumns ? kLanes : operation.weights.stride;
        sum_float_tile(floats + row * depth, depth, {strip, second, kPanelColumns}, depth, sums,
                       kStrip);
      }
      kFinishers[operation.activation](task, task.first_row + row, column, sums,
                                       is_int8 ? steps + row : nullptr);
    }
  }
}

// Of scores in powers of two, in place and not yet divided by the sum, which is returned.
inline float exponentiate(float* scores, int count) {
  const int room = padded(count, kLanes);
  for (int i = count; i < room; ++i) scores[i] = -__builtin_inff();
  Floats tops = load(scores), sums{};
  for (int i = kLanes; i < room; i += kLanes) tops = larger(load(scores + i), tops);
  const float top = largest_of(tops);
  for (int i = 0; i < room; i += kLanes) {
    const Floats weights = power_of_two(load(scores + i) - top);
    store(scores + i, weights);
    sums += weights;
  }
  return total_of(sums);
}

// One head, whose columns are the task's. Its scores never leave the cache.
inline void attend(const Task& task) {
  const Operation& operation = *task.operation;
  const int column = task.first_column, width = task.end_column - column;
  const int keys = operation.keys.rows;
  const int key_room = padded(keys, kStrip), room = padded(width, kStrip);
  float* const key_strips = task.scratch;                    // [strips, width, kStrip]
  float* const value_strips = key_strips + key_room * room;  // [strips, keys, kStrip]
  float* const scores = value_strips + key_room * room;      // [tile rows, key_room]
  float* const tile = scores + kNetworkTileRows * key_room;  // [tile rows, room]
  if (width < room) std::memset(value_strips, 0, sizeof(float) * keys * room);
  for (int key = 0; key < key_room; ++key) {
    const float* from = row_of(task, operation.keys, smaller(key, keys - 1)) + column;
    float* to = key_strips + key / kStrip * kStrip * width + key % kStrip;
    for (int i = 0; i < width; ++i) to[i * kStrip] = from[i];
  }
  for (int key = 0; key < keys; ++key) {
    const float* from = row_of(task, operation.values, key) + column;
    for (int i = 0; i < width; i += kStrip) {
      std::memcpy(value_strips + i * keys + key * kStrip, from + i,
                  sizeof(float) * smaller(kStrip, width - i));
    }
  }

  const float scale = operation.score_scale * kLog2E;
  for (int first = task.first_row; first < task.end_row; first += kNetworkTileRows) {
    const int rows = smaller(kNetworkTileRows, task.end_row - first);
    for (int row = 0; row < kNetworkTileRows; ++row) {
      const float* query = row_of(task, operation.source, first + smaller(row, rows - 1)) + column;
      for (int i = 0; i < width; ++i) tile[row * room + i] = query[i] * scale;
    }
    for (int key = 0; key < keys; key += kStrip) {
      sum_float_tile(tile, room, {key_strips + key * width, kLanes, kStrip}, width, scores + key,
                     key_room);
    }
    float totals[kNetworkTileRows];
    for (int row = 0; row < rows; ++row) totals[row] = exponentiate(scores + row * key_room, keys);
    for (int i = 0; i < width; i += kStrip) {
      sum_float_tile(scores, key_room, {value_strips + i * keys, kLanes, kStrip}, keys, tile + i,
                     room);
    }
    for (int row = 0; row < rows; ++row) {
      float* result = result_row(task, first + row) + column;
      const float inverse = 1 / totals[row];
      for (int i = 0; i < width; ++i) result[i] = tile[row * room + i] * inverse;
    }
  }
}

void run_task(const Task& task) {
  const Operation& operation = *task.operation;
  if (operation.kind == kAttention) return attend(task);
  if (operation.kind != kRowwise) return run_product(task);
  if (operation.activation == kNoActivation) return run_rowwise<kNoActivation>(task);
  operation.activation == kRelu ? run_rowwise<kRelu>(task) : run_rowwise<kGated>(task);
}
