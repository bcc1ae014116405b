// The kernels that multiply: one outside the loop, and the first two of each step's three.
#pragma once

#include "attention.cuh"
#include "bans.cuh"
#include "cell.cuh"

namespace gla::cuda {

template <bool kHalf, int kRows>
__device__ void product(const ProductArguments& p, Tile& tile) {
  const Block<kHalf, kRows> block(p.rows, tile);
  block.multiply(p.weights, p.inputs);
  block.for_each([&](int row, int column, float value) {
    column += block.panel * kPanel;
    if (column < p.float_columns) {
      p.floats[Index{row} * p.float_columns + column] = value + p.bias[column];
    } else if (const int k = column - p.float_columns; k < p.next.depth) {
      if (!store_input(kHalf, p.next, row, k, value)) p.is_finite[row / p.rows_per_photo] = 0;
    }
  });
}

// The product with h1, the attended context and layer 2's cell update, in one pass.
// The panels past layer 2's give layer 1's recurrence for the next step, from the same input.
template <bool kHalf, int kRows>
__device__ void attention_lstm(const StepArguments& s, Tile& tile) {
  const Block<kHalf, kRows> block(s.row_counts[s.step], tile);
  if (block.rows <= 0) return;
  block.multiply(s.from_layer1, s.h1);
  if (block.panel >= s.gate_panels) {
    return block.keep(s.recurrent1, s.gate_panels, block.panel - s.gate_panels);
  }

  for (int i = thread_index(); i < block.rows * kUnits; i += kTileThreads) {
    const int own = i / kUnits, unit = block.panel * kUnits + i % kUnits;
    const Row row = s.rows[block.first_row + own];
    const Inherited inherited = inherit(s, s.step, row.parent, unit, s.recurrent2, s.c2);
    const float* attention = attention_of(s, s.step, attention_row(row));
    float gates[4];
#pragma unroll
    for (int gate = 0; gate < 4; ++gate) gates[gate] = block.at(own, gate * kUnits + i % kUnits);
#pragma unroll 4
    for (int feature = 0; feature < s.features; ++feature) {
      const float* values = s.values + gate_column(s, row.photo * s.features + feature, unit);
#pragma unroll
      for (int gate = 0; gate < 4; ++gate)
        gates[gate] += attention[feature] * values[gate * kUnits];
    }
    update_cell(s, s.step, block.first_row + own, unit, gates, inherited, s.c2, s.h2);
  }
}

// The product with h2. A panel of logits leaves only its maximum, its sum and its best words; the
// other panels give layer 2's recurrence and the query for the next step.
template <bool kHalf, int kRows>
__device__ void vocabulary(const StepArguments& s, Tile& tile) {
  const Block<kHalf, kRows> block(s.row_counts[s.step], tile);
  if (block.rows <= 0) return;
  block.multiply(s.from_layer2, s.h2);
  if (const int past = block.panel - s.word_panels; past >= 0) {
    if (past < s.gate_panels) return block.keep(s.recurrent2, s.gate_panels, past);
    return block.keep(s.queries, s.query_panels, past - s.gate_panels);
  }

  // A group of lanes takes a row. Groups past the last row only keep the warp's shuffles whole.
  constexpr int kLanes = kTileThreads / kRows, kEach = kPanel / kLanes;
  if (warp_index() * 32 / kLanes >= block.rows) return;
  const int own = min(thread_index() / kLanes, block.rows - 1), row = block.first_row + own;
  const int lane = thread_index() % kLanes, first_word = block.panel * kPanel;
  const bool is_real = thread_index() / kLanes == own;
  const Index result = Index{row} * s.word_panels + block.panel;
  const auto logit = [&](int i) { return block.at(own, i) + s.logits_bias[first_word + i]; };
  const WordMask banned = bans_of(s, row, block.panel) >> lane;

  Candidate words[kEach];
  float largest = -infinity(), sum = 0;
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    words[i] = {logit(i * kLanes + lane), first_word + i * kLanes + lane};
    largest = fmaxf(largest, words[i].value);
  }
  largest = largest_over<kLanes>(largest);
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    sum += __expf(words[i].value - largest);
    if (banned >> i * kLanes & 1) words[i].value = -infinity();
  }
  sum = sum_over<kLanes>(sum);
  if (is_real && lane == 0) s.softmax[result] = {largest, sum};
  for_each_best<kLanes>(s.beam, words, [&](int rank, Candidate best) {
    if (is_real && lane == 0) s.candidates[result * s.beam + rank] = best;
  });

  if (s.forced_words && is_real) {
    const Index position = Index{s.rows[row].photo} * s.max_length + s.step;
#pragma unroll 1
    for (int i = lane; i < min(kPanel, s.words - first_word); i += kLanes)
      s.forced_log_probabilities[position * s.words + first_word + i] = logit(i);
  }
}

}  // namespace gla::cuda
