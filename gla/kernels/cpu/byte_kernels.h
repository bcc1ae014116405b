// The decoder's int8 product. The including file first defines, in an unnamed namespace: Floats,
// Sums, kLanes, kByteTileRows, and either GLA_ADDS_QUADS with add_quads(), or multiply_pairs(),
// add_pairs() and widen_pairs(). The rule on templates in vector_kernels.h holds.
#pragma once

constexpr int kByteStepSize = 4 * kLanes * kByteStep;  // of a panel, for kByteStep inputs

inline Sums load_sums(const void* from) {
  Sums values;
  std::memcpy(&values, from, sizeof values);
  return values;
}

inline Sums repeat_four(const uint8_t* inputs) {
  int32_t four;
  std::memcpy(&four, inputs, sizeof four);
  return Sums{} + four;
}

// One step of a tile: eight products in each lane of each sum.
template <int kRows>
inline void add_step(Sums (&sums)[4 * kRows], const uint8_t* inputs, size_t stride,
                     const int8_t* weights) {
  const auto columns = [&](int part, int half) {
    return load_sums(weights + (2 * part + half) * sizeof(Sums));
  };
#ifdef GLA_ADDS_QUADS
  // Each weight is loaded once, and no sum is needed again before all the others have had a turn.
#pragma GCC unroll 8
  for (int i = 0; i < 8; ++i) {
    const int half = i / 4, part = i % 4;
    const Sums column = columns(part, half);
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      Sums& sum = sums[4 * row + part];
      sum = add_quads(sum, repeat_four(inputs + row * stride + 4 * half), column);
    }
  }
#else
  // The weights' scale keeps the 16-bit sums in range.
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row) {
    const Sums first = repeat_four(inputs + row * stride);
    const Sums second = repeat_four(inputs + row * stride + 4);
#pragma GCC unroll 4
    for (int part = 0; part < 4; ++part) {
      const Sums pairs = multiply_pairs(first, columns(part, 0));
      sums[4 * row + part] += widen_pairs(add_pairs(pairs, second, columns(part, 1)));
    }
  }
#endif
}

// Up to kRows rows over the steps from `begin` to `end`. Between blocks of steps the integer sums
// wait in the outputs.
template <int kRows>
void multiply_byte_tile(const ByteProduct& product, int first_row, int begin, int end,
                        const int8_t* upcoming, int fetch_step) {
  if constexpr (kRows > 1) {
    if (product.rows - first_row < kRows) {
      return multiply_byte_tile<kRows - 1>(product, first_row, begin, end, upcoming, fetch_step);
    }
  }
  const size_t stride = product.input_stride;
  const uint8_t* inputs = product.inputs + first_row * stride + begin * kByteStep;
  const int8_t* weights = product.panel + begin * kByteStepSize;
  const auto output = [&](int i) {
    return product.outputs + (first_row + i / 4) * product.output_stride + i % 4 * kLanes;
  };
  Sums sums[4 * kRows];
#pragma GCC unroll 32
  for (int i = 0; i < 4 * kRows; ++i) sums[i] = begin ? load_sums(output(i)) : Sums{};
  for (int step = begin; step < end; ++step) {
    for (int line = 0; line < fetch_step; line += 64) __builtin_prefetch(upcoming + line, 0, 2);
    add_step<kRows>(sums, inputs, stride, weights);
    inputs += kByteStep, weights += kByteStepSize, upcoming += fetch_step;
  }
#pragma GCC unroll 32
  for (int i = 0; i < 4 * kRows; ++i) std::memcpy(output(i), &sums[i], sizeof(Sums));
}

inline void scale_sums(const ByteProduct& product) {
  for (int column = 0; column < 4 * kLanes; column += kLanes) {
    Floats scales, totals;
    std::memcpy(&scales, product.scales + column, sizeof scales);
    std::memcpy(&totals, product.totals + column, sizeof totals);
    for (int row = 0; row < product.rows; ++row) {
      float* output = product.outputs + row * product.output_stride + column;
      const Floats sums = __builtin_convertvector(load_sums(output), Floats);
      const Floats values =
          scales * (product.ranges[row].step * sums + product.ranges[row].low * totals);
      std::memcpy(output, &values, sizeof values);
    }
  }
}

inline void multiply_bytes(const ByteProduct& product) {
  if (product.rows <= kByteTileRows) {
    multiply_byte_tile<kByteTileRows>(product, 0, 0, product.steps, product.panel + kFetchAhead,
                                      kByteStepSize);
    return scale_sums(product);
  }
  // A block stays in the L1 cache for all tiles, which share the fetching of the next.
  constexpr int kBlockSteps = 16384 / kByteStepSize;
  const int tiles = (product.rows + kByteTileRows - 1) / kByteTileRows;
  const int fetch_step = kByteStepSize / tiles;
  for (int begin = 0; begin < product.steps; begin += kBlockSteps) {
    const int end = begin + kBlockSteps < product.steps ? begin + kBlockSteps : product.steps;
    const int8_t* upcoming = product.panel + end * kByteStepSize;
    for (int row = 0; row < product.rows; row += kByteTileRows) {
      multiply_byte_tile<kByteTileRows>(product, row, begin, end, upcoming, fetch_step);
      upcoming += fetch_step * kBlockSteps;
    }
  }
  scale_sums(product);
}
