// A fused network's attention, in float. It goes head by head, and scores never leave the cache.
#pragma once

#include "product_kernels.h"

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

// Touches nothing past `count`, where another head's columns lie.
inline void copy_scaled(const float* from, int count, float scale, float* to) {
  const float* const end = from + count;
  for (; end - from >= kLanes; from += kLanes, to += kLanes) store(to, load(from) * scale);
  while (from < end) *to++ = *from++ * scale;
}

// Four rows become four columns of a strip.
inline void transpose_rows(const float* const (&rows)[4], int width, float* to) {
  int i = 0;
  for (; i + 4 <= width; i += 4) {
    Quad from[4], twos[4];
#pragma GCC unroll 4
    for (int row = 0; row < 4; ++row) std::memcpy(&from[row], rows[row] + i, sizeof(Quad));
#pragma GCC unroll 2
    for (int row = 0; row < 4; row += 2) {
      const Quad a = from[row], b = from[row + 1];
      twos[row] = Quad{a[0], b[0], a[1], b[1]}, twos[row + 1] = Quad{a[2], b[2], a[3], b[3]};
    }
#pragma GCC unroll 2
    for (int half = 0; half < 2; ++half, to += 2 * kStrip) {
      const Quad a = twos[half], b = twos[half + 2];
      const Quad even = {a[0], a[1], b[0], b[1]}, odd = {a[2], a[3], b[2], b[3]};
      std::memcpy(to, &even, sizeof even), std::memcpy(to + kStrip, &odd, sizeof odd);
    }
  }
  for (; i < width; ++i, to += kStrip) {
    for (int row = 0; row < 4; ++row) to[row] = rows[row][i];
  }
}

// One head, whose columns are the task's.
inline void attend(const Task& task) {
  const Operation& operation = *task.operation;
  const int column = task.first_column, width = task.end_column - column;
  const int keys = operation.keys.rows;
  const int key_room = padded(keys, kStrip), room = padded(width, kStrip);
  float* const key_strips = task.scratch;                    // [strips, width, kStrip]
  float* const value_strips = key_strips + key_room * room;  // [strips, keys, kStrip]
  float* const scores = value_strips + key_room * room;      // [tile rows, key_room]
  float* const tile = scores + kNetworkTileRows * key_room;  // [tile rows, room]
  // A head's part of each row is too short for the processor to see the next one coming.
  const auto part_of = [&](const Matrix& matrix, int row) {
    const float* later = row_of(task, matrix, smaller(row + kNetworkTileRows, matrix.rows - 1));
    for (int i = 0; i < width; i += kLineFloats) __builtin_prefetch(later + column + i);
    return row_of(task, matrix, smaller(row, matrix.rows - 1)) + column;
  };
  for (int key = 0; key < key_room; key += 4) {
    const Matrix& from = operation.keys;
    transpose_rows({part_of(from, key), part_of(from, key + 1), part_of(from, key + 2),
                    part_of(from, key + 3)},
                   width, key_strips + key / kStrip * kStrip * width + key % kStrip);
  }
  if (width < room) std::memset(value_strips, 0, sizeof(float) * keys * room);
  for (int key = 0; key < keys; ++key) {
    const float* from = part_of(operation.values, key);
    for (int i = 0; i < width; i += kStrip) {
      copy_scaled(from + i, smaller(kStrip, width - i), 1, value_strips + i * keys + key * kStrip);
    }
  }

  for (int first = task.first_row; first < task.end_row; first += kNetworkTileRows) {
    const int rows = smaller(kNetworkTileRows, task.end_row - first);
    for (int row = 0; row < kNetworkTileRows; ++row) {
      copy_scaled(part_of(operation.source, first + row), width, operation.score_scale * kLog2E,
                  tile + row * room);
    }
    for (int key = 0; key < keys; key += kStrip) {
      sum_float_tile(tile, room, {key_strips + key * width, kLanes, kStrip}, width, scores + key,
                     key_room);
    }
    float totals[kNetworkTileRows];
    for (int row = 0; row < rows; ++row) totals[row] = exponentiate(scores + row * key_room, keys);
    for (int i = 0; i < width; i += kStrip) {
      fetch_tile(task, first, column + i);
      sum_float_tile(scores, key_room, {value_strips + i * keys, kLanes, kStrip}, keys, tile + i,
                     room);
    }
    for (int row = 0; row < rows; ++row) {
      copy_scaled(tile + row * room, width, 1 / totals[row],
                  result_row(task, first + row) + column);
    }
  }
}
