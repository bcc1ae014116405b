// The kernels that end a step or a search, with one block for each photo.
#pragma once

#include "rows.cuh"

namespace gla::cuda {

constexpr int kPhotoWarps = kPhotoThreads / 32;
static_assert(kPhotoWarps >= kBeamLimit, "each slot has a warp");

struct Selection {
  Slot old[kBeamLimit];
  // [K, K] each slot's best. Their index is slot * V + word, which is the order of ties.
  Candidate continuations[kBeamLimit * kBeamLimit];
  float log_probabilities[kBeamLimit * kBeamLimit];
  Opening opening;
};

// By a whole warp.
__device__ inline float log_normaliser(const StepArguments& s, int row) {
  constexpr int kEach = 8;  // one round of loads covers 16,384 words
  const Softmax* panels = s.softmax + Index{row} * s.word_panels;
  float largest = -infinity(), sum = 0;
#pragma unroll 1
  for (int first = 0; first < s.word_panels; first += kEach * 32) {
    Softmax own[kEach];
    const float before = largest;
#pragma unroll
    for (int turn = 0; turn < kEach; ++turn) {
      const int i = first + turn * 32 + lane_index();
      own[turn] = i < s.word_panels ? panels[i] : Softmax{-infinity(), 0.f};
      largest = fmaxf(largest, own[turn].largest);
    }
    largest = largest_over<32>(largest);
    sum *= expf(before - largest);
#pragma unroll
    for (const Softmax& panel : own) sum += panel.sum * expf(panel.largest - largest);
  }
  return largest + logf(sum_over<32>(sum));
}

// By a whole warp: a row's best words with their logits, ranked by lane.
__device__ inline Candidate best_words(const StepArguments& s, int row) {
  constexpr int kEach = 16;
  const int count = s.word_panels * s.beam;
  const Candidate* candidates = s.candidates + Index{row} * count;
  Candidate best = no_candidate();
#pragma unroll 1
  for (int first = 0; first < count; first += kEach * 32) {
    Candidate own[kEach + 1];
#pragma unroll
    for (int turn = 0; turn < kEach; ++turn) {
      const int i = first + turn * 32 + lane_index();
      own[turn] = i < count ? candidates[i] : no_candidate();
    }
    own[kEach] = best;
    best = ranked_by_lane(s.beam, own);
  }
  return best;
}

// By a whole warp. A finished hypothesis has one continuation: itself.
__device__ inline void list_continuations(const StepArguments& s, int slot, Slot old,
                                          Selection& selection) {
  Candidate word = {lane_index() == 0 ? 0.f : -infinity(), s.end_token};
  if (old.row >= 0) {
    word = best_words(s, old.row);
    word.value -= log_normaliser(s, old.row);
  }
  if (lane_index() == 0) selection.old[slot] = old;
  if (lane_index() < s.beam) {
    const int i = slot * s.beam + lane_index();
    selection.continuations[i] = {old.score + word.value, slot * s.words + word.index};
    selection.log_probabilities[i] = word.value;
  }
}

// By a whole warp, in which a lane fills the slot of its number.
__device__ inline void fill_slots(const StepArguments& s, int photo, Selection& selection) {
  const int slot = lane_index();
  Candidate own[kBeamLimit * kBeamLimit / 32];
#pragma unroll
  for (int turn = 0; turn < kBeamLimit * kBeamLimit / 32; ++turn) {
    const int i = turn * 32 + slot;
    own[turn] = i < s.beam * s.beam ? selection.continuations[i] : no_candidate();
  }
  const Candidate best = ranked_by_lane(s.beam, own);
  const int old_slot = best.index / s.words, word = best.index % s.words;
  const bool is_open = best.value > -infinity() && word != s.end_token;
  const unsigned open_slots = __ballot_sync(kAllLanes, is_open);
  Opening& opening = selection.opening;
  if (slot == 0) take_rows(s, s.step + 1, __popc(open_slots), opening);
  __syncwarp();
  if (slot >= s.beam) return;

  const Slot parent = selection.old[old_slot];
  Slot next = {best.value, -1, 0, parent.length, parent.node};
  if (is_open) {
    const int rank = __popc(open_slots & ((1u << slot) - 1));
    const Row row = {photo, parent.row};
    next = {best.value, opening.first_row + rank, attention_row(row), parent.length + 1,
            s.step * row_capacity(s) + photo * s.beam + slot};
    int chosen = old_slot * s.beam;
    while (selection.continuations[chosen].index != best.index) ++chosen;
    s.nodes[next.node] = {parent.node, word, selection.log_probabilities[chosen],
                          parent.attention_row};
    opening.rows[rank] = row;
    opening.words[rank] = word;
  }
  s.slots[photo * s.beam + slot] = next;
}

// The third kernel of a step: keeps the best of the beam, and runs the next step's layer 1. The
// warps that have no part in the choice compute the next step's attention meanwhile.
__device__ inline void select(const StepArguments& s, Selection& selection) {
  const int photo = blockIdx.x, warp = warp_index(), next = s.step + 1;
  const bool is_last = next == s.max_length;
  const Slot* slots = s.slots + photo * s.beam;
  if (s.row_counts[s.step] == 0) return;

  if (warp < s.beam) list_continuations(s, warp, slots[warp], selection);
  const int first_warp = s.beam <= kPhotoWarps / 2 ? s.beam : 0;  // a wide beam leaves too few
  if (!is_last && warp >= first_warp) {
    for (int i = warp - first_warp; i < s.beam * s.features; i += kPhotoWarps - first_warp) {
      const int parent = slots[i / s.features].row;
      if (parent >= 0) score_feature(s, next, {photo, parent}, i % s.features);
    }
  }
  __syncthreads();
  if (warp == 0) {
    fill_slots(s, photo, selection);
  } else if (!is_last) {
    for (int slot = warp - 1; slot < s.beam; slot += kPhotoWarps - 1) {
      const int parent = selection.old[slot].row;
      if (parent >= 0) normalise_attention(s, next, {photo, parent});
    }
  }
  __syncthreads();
  if (!is_last) open_rows(s, next, selection.opening);
}

// Takes the place of select under teacher forcing, where the beam is 1.
__device__ inline void force(const StepArguments& s, Opening& opening) {
  const int photo = blockIdx.x;
  const Slot slot = s.slots[photo];
  const Index position = Index{photo} * s.max_length + s.step;
  const float not_a_number = __int_as_float(0x7fc00000);
  const float normaliser = slot.row < 0 ? not_a_number : log_normaliser(s, slot.row);
  for (int word = thread_index(); word < s.words; word += kPhotoThreads) {
    s.forced_log_probabilities[position * s.words + word] -= normaliser;
  }
  for (int i = thread_index(); i < s.features; i += kPhotoThreads) {
    s.final_attention[position * s.features + i] =
        slot.row < 0 ? not_a_number : attention_of(s, s.step, slot.attention_row)[i];
  }
  if (slot.row < 0 || s.step + 1 == s.max_length) return;
  open_one_row(s, s.step + 1, {photo, slot.row}, s.forced_words[position + 1], opening);
}

// A warp follows each slot's nodes back to the start.
__device__ inline void backtrack(const StepArguments& s) {
  if (warp_index() >= s.beam) return;
  const int index = blockIdx.x * s.beam + warp_index();
  const Slot slot = s.slots[index];
  if (lane_index() == 0) {
    s.final_scores[index] = slot.score;
    s.final_lengths[index] = slot.length;
  }
  for (int step = slot.length - 1, at = slot.node; step >= 0; --step) {
    const Node node = s.nodes[at];
    const Index position = Index{index} * s.max_length + step;
    if (lane_index() == 0) {
      s.final_tokens[position] = node.word;
      s.final_word_scores[position] = node.log_probability;
    }
    for (int i = lane_index(); i < s.features; i += 32) {
      s.final_attention[position * s.features + i] = attention_of(s, step, node.attention_row)[i];
    }
    at = node.before;
  }
}

}  // namespace gla::cuda
