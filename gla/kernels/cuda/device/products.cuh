// The kernels that multiply: one outside the loop, and the first two of each step's three.
#pragma once

#include "cell.cuh"

namespace gla::cuda {

template <bool kHalf, int kRows>
__device__ void product(const ProductArguments& p, Tile<kRows>& tile) {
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

// Attention, its softmax, the context, the product with h1 and layer 2's cell update, in one pass.
// The panels past layer 2's give layer 1's recurrence for the next step, from the same input.
template <bool kHalf, int kRows>
__device__ void attention_lstm(const StepArguments& s, Tile<kRows>& tile,
                               float (&fused)[kFusedAttentionLimit]) {
  const Block<kHalf, kRows> block(s.row_counts[s.step], tile);
  if (block.rows <= 0) return;
  block.multiply(s.from_layer1, s.h1);
  if (block.panel >= s.gate_panels) {
    return block.keep(s.recurrent1, s.gate_panels, block.panel - s.gate_panels);
  }

  // With many rows every panel would repeat too much tanh, so the launch before has done it.
  float* history = attention_of(s, s.step, block.first_row);
  const float* attention = history;
  if (s.fuses_attention) {
    attend(s, s.rows + block.first_row, block.rows, fused);
    if (block.panel == 0 && thread_index() < block.rows * s.features)
      history[thread_index()] = fused[thread_index()];
    attention = fused;
  }

  for (int i = thread_index(); i < block.rows * kUnits; i += kTileThreads) {
    const int own = i / kUnits, unit = block.panel * kUnits + i % kUnits;
    const Row row = s.rows[block.first_row + own];
    float gates[4];
#pragma unroll
    for (int gate = 0; gate < 4; ++gate) gates[gate] = tile[own][gate * kUnits + i % kUnits];
#pragma unroll 4
    for (int feature = 0; feature < s.features; ++feature) {
      const float weight = attention[own * s.features + feature];
      const float* values = s.values + gate_column(s, row.photo * s.features + feature, unit);
#pragma unroll
      for (int gate = 0; gate < 4; ++gate) gates[gate] += weight * values[gate * kUnits];
    }
    update_cell(s, s.step, block.first_row + own, row.parent, unit, gates, s.recurrent2, s.c2,
                s.h2);
  }
}

// The product with h2. A panel of logits leaves only its maximum, its sum and its best words; the
// other panels give layer 2's recurrence and the query for the next step.
template <bool kHalf, int kRows>
__device__ void vocabulary(const StepArguments& s, Tile<kRows>& tile) {
  const Block<kHalf, kRows> block(s.row_counts[s.step], tile);
  if (block.rows <= 0) return;
  block.multiply(s.from_layer2, s.h2);
  if (const int past = block.panel - s.word_panels; past >= 0) {
    if (past < s.gate_panels) return block.keep(s.recurrent2, s.gate_panels, past);
    return block.keep(s.queries, s.query_panels, past - s.gate_panels);
  }

  // A group of lanes takes a row, and each lane touches only its own columns of it.
  constexpr int kLanes = kTileThreads / kRows;
  if (warp_index() * 32 / kLanes >= block.rows) return;
  const int own = thread_index() / kLanes, lane = thread_index() % kLanes,
            first_word = block.panel * kPanel;
  const bool is_real = own < block.rows;
  const Index result = Index{block.first_row + own} * s.word_panels + block.panel;
  float* logits = tile[own];

  float largest = -infinity(), sum = 0;
  for (int i = lane; i < kPanel; i += kLanes) {
    largest = fmaxf(largest, logits[i] += s.logits_bias[first_word + i]);
  }
  largest = largest_over<kLanes>(largest);
  for (int i = lane; i < kPanel; i += kLanes) {
    const int word = first_word + i;
    sum += __expf(logits[i] - largest);
    if (s.forced_words && is_real && word < s.words) {
      const Index position = Index{s.rows[block.first_row + own].photo} * s.max_length + s.step;
      s.forced_log_probabilities[position * s.words + word] = logits[i];
    }
    if (s.banned[word] || (word == s.end_token && s.step < s.min_length)) logits[i] = -infinity();
  }
  sum = sum_over<kLanes>(sum);
  if (is_real && lane == 0) s.softmax[result] = {largest, sum};
  for_each_best<kLanes>(
      s.beam, kPanel, [&](int i) { return Candidate{logits[i], first_word + i}; },
      [&](int rank, Candidate best) {
        if (is_real && lane == 0) s.candidates[result * s.beam + rank] = best;
      });
}

}  // namespace gla::cuda
