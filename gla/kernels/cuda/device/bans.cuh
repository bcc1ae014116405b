// The search controls, as a mask for each panel of words. They apply after the log-softmax.
#pragma once

#include "lanes.cuh"

namespace gla::cuda {

static_assert(sizeof(WordMask) * 8 == kPanel);

__device__ inline WordMask bit_of(int word, int panel) {
  return word / kPanel == panel ? WordMask{1} << word % kPanel : 0;
}

__device__ inline void ban(WordMask* masks, int word) {
  atomicOr(&masks[word / kPanel], WordMask{1} << word % kPanel);
}

// By one block, once a search.
__device__ inline void mark_banned_words(const StepArguments& s) {
  for (int i = thread_index(); i < s.word_panels; i += thread_count())
    s.banned[i] = s.never_said[i];
  __syncthreads();
  for (int i = thread_index(); i < s.banned_count; i += thread_count())
    ban(s.banned, s.banned_words[i]);
}

// By a whole warp, for a new row, which has `step` words with `word` as the last.
__device__ inline void mark_repeats(const StepArguments& s, int step, int row, int parent,
                                    int word) {
  const auto history_of = [&](int of_step, int of_row) {
    return s.history + (Index{of_step & 1} * row_capacity(s) + of_row) * s.max_length;
  };
  int* said = history_of(step, row);
  WordMask* repeats = s.repeats + Index{row} * s.word_panels;
  for (int i = lane_index(); i < step; i += 32)
    said[i] = i + 1 == step ? word : history_of(step - 1, parent)[i];
  for (int i = lane_index(); i < s.word_panels; i += 32) repeats[i] = 0;
  __syncwarp();

  // A lane compares an n-gram's first n - 1 words with the last n - 1 that were said.
  const int context = s.ngram_size - 1, tail = step - context;
  for (int first = lane_index(); first < tail; first += 32) {
    int matched = 0;
    while (matched < context && said[first + matched] == said[tail + matched]) ++matched;
    if (matched == context) ban(repeats, said[first + context]);
  }
}

__device__ inline WordMask bans_of(const StepArguments& s, int row, int panel) {
  if (s.prefix_word >= 0) return ~bit_of(s.prefix_word, panel);
  WordMask banned = s.banned[panel];
  if (s.step < s.min_length) banned |= bit_of(s.end_token, panel);
  if (s.ngram_size) banned |= s.repeats[Index{row} * s.word_panels + panel];
  return banned;
}

}  // namespace gla::cuda
