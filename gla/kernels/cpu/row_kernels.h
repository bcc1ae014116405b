// What a fused network does to a row on its way into a product, and out of one. The including file
// includes vector_kernels.h first, and its rule on templates holds.
#pragma once

using Quad = float __attribute__((vector_size(16)));

inline int smaller(int a, int b) { return a < b ? a : b; }

inline const float* row_of(const Task& task, const Matrix& matrix, int row) {
  const float* base = matrix.is_constant ? task.file : task.workspace;
  return base + matrix.offset + static_cast<size_t>(row) * matrix.stride;
}

inline float* result_row(const Task& task, int row) {
  const Matrix& result = task.operation->result;
  return task.workspace + result.offset + static_cast<size_t>(row) * result.stride;
}

inline Quad sum_quads(Floats values) {
  Quad quads[kLanes / 4];
  std::memcpy(quads, &values, sizeof values);
#pragma GCC unroll 4
  for (int i = 1; i < kLanes / 4; ++i) quads[0] += quads[i];
  return quads[0];
}

inline float total_of(Floats values) {
  const Quad quad = sum_quads(values);
  return (quad[0] + quad[2]) + (quad[1] + quad[3]);
}

inline float largest_of(Floats values) {
  Quad quads[kLanes / 4];
  std::memcpy(quads, &values, sizeof values);
#pragma GCC unroll 4
  for (int i = 1; i < kLanes / 4; ++i) quads[0] = quads[i] > quads[0] ? quads[i] : quads[0];
  const Quad top = quads[0];
  const float even = top[0] > top[2] ? top[0] : top[2], odd = top[1] > top[3] ? top[1] : top[3];
  return even > odd ? even : odd;
}

constexpr float kLog2E = 1.44269504f;

// 2^x within 4e-6, for x below 128. The floor keeps subnormals, which are slow, out of what
// follows. NaN passes.
inline Floats power_of_two(Floats x) {
  x = larger(splat(-30.f), x);
  constexpr float kRounder = 12582912.f + 127;  // leaves the exponent's field in the low bits
  const Floats shifted = x + kRounder, rest = x - (shifted - kRounder);
  constexpr float kMinimax[] = {5.591786e-2f, 0.24024745f, 0.69312181f, 0.99999926f};
  Floats series = splat(9.5701e-3f);
#pragma GCC unroll 4
  for (float coefficient : kMinimax) series = multiply_add(series, rest, splat(coefficient));
  return series * reinterpret_cast<Floats>(reinterpret_cast<Ints>(shifted) << 23);
}

// An operation's activation, with its constants ready in registers.
template <int kActivation>
struct Activate {
  explicit Activate(const Operation& operation) {
    for (int i = 0; i < 3; ++i) gate[i] = splat(-kLog2E * operation.gate[i]);
  }

  Floats operator()(Floats x) const {
    if constexpr (kActivation == kNoActivation) return x;
    if constexpr (kActivation == kRelu) return larger(Floats{}, x);
    Floats square = x * x;
    square = square < 50.f ? square : splat(50.f);  // the polynomial holds no further
    Floats power = x * multiply_add(multiply_add(gate[2], square, gate[1]), square, gate[0]);
    power = power < 30.f ? power : splat(30.f);
    return x / (1.f + power_of_two(power));
  }

  Floats gate[3];
};

// LayerNorm without its affine part. Both rows are padded with zeros.
inline void normalise(const float* values, int count, int room, float epsilon, float* normalised) {
  Floats sums[2] = {}, squares[2] = {};
  for (int i = 0; i < room; i += 2 * kLanes) {
    sums[0] += load(values + i), sums[1] += load(values + i + kLanes);
  }
  const float mean = total_of(sums[0] + sums[1]) / count;
  for (int i = 0; i < room; i += kLanes) store(normalised + i, load(values + i) - mean);
  for (int i = count; i < room; ++i) normalised[i] = 0;
  for (int i = 0; i < room; i += 2 * kLanes) {
    const Floats first = load(normalised + i), second = load(normalised + i + kLanes);
    squares[0] = multiply_add(first, first, squares[0]);
    squares[1] = multiply_add(second, second, squares[1]);
  }
  const float scale = 1 / __builtin_sqrtf(total_of(squares[0] + squares[1]) / count + epsilon);
  for (int i = 0; i < room; i += kLanes) store(normalised + i, load(normalised + i) * scale);
}

// The source's row under one tap of a result's window, or -1 in the padding.
inline int row_under(const Window& window, const int (&place)[2], const int (&tap)[2]) {
  int at[2];
  for (int axis = 0; axis < 2; ++axis) {
    at[axis] = place[axis] * window.strides[axis] + tap[axis] * window.dilations[axis] -
               window.padding[axis];
    if (at[axis] < 0 || at[axis] >= window.source_size[axis]) return -1;
  }
  return at[0] * window.source_size[1] + at[1];
}

// Writes affine(normalised(source)) for each tap of a result's row. Returns the smallest step in
// which int8 holds them, with no half of a group too long; NaN if one is not finite.
inline float prepare_row(const Task& task, int row, float* prepared) {
  const Operation& operation = *task.operation;
  const Window& window = operation.window;
  const int count = operation.source.columns, room = padded(count, kGroupInputs);
  const float* scales = row_of(task, operation.input_affine, 0);
  const float* shifts = row_of(task, operation.input_affine, 1);
  const int place[2] = {row / window.result_width, row % window.result_width};
  Floats peaks{};
  Quad longest{}, spoiled{};
  for (int y = 0; y < window.kernel[0]; ++y) {
    for (int x = 0; x < window.kernel[1]; ++x, prepared += room) {
      const int under = row_under(window, place, {y, x});
      const float* values = under < 0 ? nullptr : row_of(task, operation.source, under);
      if (!values || count < room) {
        std::memset(prepared, 0, room * sizeof(float));
        if (values) std::memcpy(prepared, values, count * sizeof(float));
        values = prepared;
      }
      if (operation.normalises) {
        normalise(values, count, room, operation.epsilon, prepared);
        values = prepared;
      }
      for (int group = 0; group < room; group += kGroupInputs) {
        Quad halves[2];
#pragma GCC unroll 2
        for (int half = 0; half < 2; ++half) {
          Floats length{}, peak{};
#pragma GCC unroll 8
          for (int lane = 0; lane < kGroupInputs / 2; lane += kLanes) {
            const int i = group + half * kGroupInputs / 2 + lane;
            const Floats value = multiply_add(load(values + i), load(scales + i), load(shifts + i));
            store(prepared + i, value);
            const Floats square = value * value;
            length = lane ? length + square : square;
            peak = lane ? larger(peak, square) : square;
          }
          halves[half] = sum_quads(length);
          peaks = larger(peaks, peak);
        }
        const Quad a = halves[0], b = halves[1];
        const Quad twos = Quad{a[0], a[1], b[0], b[1]} + Quad{a[2], a[3], b[2], b[3]};
        const Quad lengths = twos + Quad{twos[1], twos[0], twos[3], twos[2]};
        longest = lengths > longest ? lengths : longest;
        spoiled += lengths;
      }
    }
  }
  const float by_length = (longest[0] > longest[2] ? longest[0] : longest[2]) /
                          (operation.longest_half * operation.longest_half);
  const float by_peak = largest_of(peaks) / (127 * 127) + 1e-30f;
  return __builtin_sqrtf(by_length > by_peak ? by_length : by_peak) + (spoiled[0] + spoiled[2]) * 0;
}

// Into one row of a tile, which is [groups, rows, steps, 4].
inline void quantise_row(const float* prepared, int depth, float step, uint8_t* bytes) {
  const Floats inverse = splat(1 / step);
  const Floats rounder = splat(8388608.f + kZeroPoint);  // leaves the level in the low byte
  for (int group = 0; group < depth; group += kGroupInputs) {
#pragma GCC unroll 4
    for (int lane = 0; lane < kGroupSteps; lane += kLanes) {
      Ints fours{};
#pragma GCC unroll 4
      for (int byte = 0; byte < 4; ++byte) {
        const Floats value = load(prepared + group + byte * kGroupSteps + lane);
        const Ints level = reinterpret_cast<Ints>(multiply_add(value, inverse, rounder));
        fours |= byte ? level << 8 * byte : level & 255;
      }
      std::memcpy(bytes + group * kNetworkTileRows + 4 * lane, &fours, sizeof fours);
    }
  }
}

template <int kActivation>
void run_rowwise(const Task& task) {
  const Operation& operation = *task.operation;
  const Activate<kActivation> activate(operation);
  for (int row = task.first_row; row < task.end_row; ++row) {
    prepare_row(task, row, task.scratch);
    const float* residual = row_of(task, operation.residual, row);
    float* result = result_row(task, row);
    for (int i = 0; i < operation.result.columns; i += kLanes) {
      const Floats value = load(task.scratch + i);
      store(result + i, activate(operation.residual.rows ? value + load(residual + i) : value));
    }
  }
}

inline void run_max_pool(const Task& task) {
  const Operation& operation = *task.operation;
  const Window& window = operation.window;
  for (int row = task.first_row; row < task.end_row; ++row) {
    const int place[2] = {row / window.result_width, row % window.result_width};
    float* result = result_row(task, row);
    for (int tap = 0; tap < window.kernel[0] * window.kernel[1]; ++tap) {
      const int under = row_under(window, place, {tap / window.kernel[1], tap % window.kernel[1]});
      if (under < 0) continue;
      const float* values = row_of(task, operation.source, under);
      for (int i = 0; i < operation.result.columns; i += kLanes) {
        const Floats value = load(values + i), largest = tap ? load(result + i) : value;
        store(result + i, value == value ? larger(value, largest) : value);  // NaN passes
      }
    }
  }
}
