// The integer sums of one tile of a fused network's product. The including file first defines
// kNetworkTileRows, and includes byte_kernels.h.
#pragma once

template <int kRows>
void sum_rows(const ByteTile& tile) {
  if constexpr (kRows > kRowsAPart) {
    if (tile.rows <= kRows - kRowsAPart) return sum_rows<kRows - kRowsAPart>(tile);
  }
  constexpr int kSums = 2 * kRows;
  const uint8_t* inputs = tile.inputs;
  const int8_t* weights = tile.weights;
  const char* upcoming = static_cast<const char*>(tile.upcoming);
  const size_t second = kLanes < kPanelColumns ? sizeof(Sums) : int8_panel_bytes(tile.depth);
  Sums sums[kSums];
  const auto start_sums = [&] {
#pragma GCC unroll 32
    for (int i = 0; i < kSums; ++i) sums[i] = load_sums(weights + i % 2 * second);
  };
#ifdef GLA_ADDS_QUADS
  constexpr auto add = add_quads;
  start_sums();
#else
  // Without VNNI, widening costs as much as multiplying, so a whole group is summed in 16 bits
  // first. Those sums wrap on the way, but Operation::longest_half keeps the last in range.
  constexpr auto add = add_pairs;
  Sums* const totals = reinterpret_cast<Sums*>(tile.sums);
#pragma GCC unroll 32
  for (int i = 0; i < kSums; ++i) totals[i] = Sums{};
#endif
  weights += kLine;
  for (int left = tile.depth; left > 0; left -= kGroupInputs) {
    for (int line = 0; line < tile.lines_a_group; ++line, upcoming += kLine) {
      __builtin_prefetch(upcoming, 0, 2);
    }
#ifndef GLA_ADDS_QUADS
    start_sums();
#endif
    weights += kLine;
#pragma GCC unroll 16
    for (int step = 0; step < kGroupSteps; ++step, weights += kLine, inputs += 4) {
      const Sums columns[2] = {load_sums(weights), load_sums(weights + second)};
#pragma GCC unroll 16
      for (int row = 0; row < kRows; ++row) {
        const Sums four = repeat_four(inputs + row * kGroupInputs);
        sums[2 * row] = add(sums[2 * row], four, columns[0]);
        sums[2 * row + 1] = add(sums[2 * row + 1], four, columns[1]);
      }
    }
    inputs += (kNetworkTileRows - 1) * kGroupInputs;
#ifndef GLA_ADDS_QUADS
#pragma GCC unroll 32
    for (int i = 0; i < kSums; ++i) totals[i] += widen_pairs(sums[i]);
    asm volatile("" ::: "memory");  // the totals must not take registers from the sums
#endif
  }
#ifdef GLA_ADDS_QUADS
#pragma GCC unroll 32
  for (int i = 0; i < kSums; ++i) reinterpret_cast<Sums*>(tile.sums)[i] = sums[i];
#endif
}

inline void sum_tile(const ByteTile& tile) { sum_rows<kNetworkTileRows>(tile); }
