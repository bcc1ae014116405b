// Giving open hypotheses their rows, and the kernels that do so with no choice of words to make.
#pragma once

#include "attention.cuh"
#include "bans.cuh"
#include "cell.cuh"

namespace gla::cuda {

// A photo's open hypotheses in the coming step, which take consecutive rows.
struct Opening {
  int count;
  int first_row;
  Row rows[kBeamLimit];
  int words[kBeamLimit];
};

// One block for each feature row.
__device__ inline void load_features(const StepArguments& s) {
  const int photo = blockIdx.x / s.features, feature = blockIdx.x % s.features;
  const unsigned char* mask = s.input_mask + photo * s.features;
  bool has_any = false;
  for (int i = s.first_visible; i <= s.last_visible; ++i) has_any |= mask[i] != 0;
  const bool is_visible =
      has_any ? feature >= s.first_visible && feature <= s.last_visible && mask[feature]
              : feature == 0;
  if (thread_index() == 0) s.visible[blockIdx.x] = is_visible;

  const float* row = s.input_features + Index{blockIdx.x} * s.feature_width;
  for (int k = thread_index(); k < s.feature_width; k += thread_count()) {
    if (!store_input(s.half, s.feature_rows, blockIdx.x, k, is_visible ? row[k] : 0.f))
      s.is_finite[photo] = 0;
  }
}

// One block for the whole batch.
__device__ inline void reset(const StepArguments& s) {
  for (int i = thread_index(); i <= s.max_length; i += thread_count()) s.row_counts[i] = 0;
  for (int i = thread_index(); i < s.photos; i += thread_count()) s.is_finite[i] = 1;
  mark_banned_words(s);
}

// Rows are handed out in whatever order blocks arrive. No result depends on a row's number.
__device__ inline void take_rows(const StepArguments& s, int step, int count, Opening& opening) {
  opening.count = count;
  opening.first_row = atomicAdd(&s.row_counts[step], count);
}

// Layer 1 needs no product: its input is a table row, and its recurrence came with the step before.
__device__ inline void open_rows(const StepArguments& s, int step, const Opening& opening) {
  constexpr int kAtOnce = 6;  // three rows of a thousand units in one round of loads
  const int units = s.gate_panels * kUnits, cells = opening.count * units;
  for (int first = thread_index(); first < cells; first += kAtOnce * kPhotoThreads) {
    float gates[kAtOnce][4];
    Inherited inherited[kAtOnce];
#pragma unroll
    for (int turn = 0; turn < kAtOnce; ++turn) {
      const int i = min(first + turn * kPhotoThreads, cells - 1), own = i / units, unit = i % units;
      const float* from_word = s.word_gates + gate_column(s, opening.words[own], unit);
#pragma unroll
      for (int gate = 0; gate < 4; ++gate) gates[turn][gate] = from_word[gate * kUnits];
      inherited[turn] = inherit(s, step, opening.rows[own].parent, unit, s.recurrent1, s.c1);
    }
#pragma unroll
    for (int turn = 0; turn < kAtOnce; ++turn) {
      if (const int i = first + turn * kPhotoThreads; i < cells) {
        update_cell(s, step, opening.first_row + i / units, i % units, gates[turn], inherited[turn],
                    s.c1, s.h1);
      }
    }
  }
  if (const int own = warp_index(); own < opening.count) {
    const int row = opening.first_row + own;
    if (lane_index() == 0) s.rows[row] = opening.rows[own];
    if (s.ngram_size) mark_repeats(s, step, row, opening.rows[own].parent, opening.words[own]);
  }
}

// By the whole block, for a photo's only hypothesis.
__device__ inline void open_one_row(const StepArguments& s, int step, Row row, int word,
                                    Opening& opening) {
  for (int feature = warp_index(); feature < s.features; feature += warp_count())
    score_feature(s, step, row, feature);
  if (thread_index() == 0) {
    take_rows(s, step, 1, opening);
    opening.rows[0] = row;
    opening.words[0] = word;
  }
  __syncthreads();
  if (thread_index() == 0)
    s.slots[row.photo * s.beam] = {0.f, opening.first_row, attention_row(row), 0, -1};
  if (warp_index() == 0) normalise_attention(s, step, row);
  open_rows(s, step, opening);
}

// One block for each photo.
__device__ inline void start(const StepArguments& s, Opening& opening) {
  const int photo = blockIdx.x;
  if (thread_index() < s.beam)
    s.slots[photo * s.beam + thread_index()] = {-infinity(), -1, 0, 0, -1};
  if (!s.is_finite[photo]) return;
  const int word = s.forced_words ? s.forced_words[photo * s.max_length] : s.start_token;
  open_one_row(s, 0, {photo, -1}, word, opening);
}

}  // namespace gla::cuda
