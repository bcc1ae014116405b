// The kernels that run one block for each photo: start, beam selection and backtracking.
#pragma once

#include "cell.cuh"

namespace gla::cuda {

static_assert(kPhotoThreads / 32 >= kBeamLimit, "selection gives each slot a warp");

// A photo's open hypotheses in the coming step, which take consecutive rows.
struct Opening {
  int count;
  int first_row;
  Row rows[kBeamLimit];
  int words[kBeamLimit];
};

struct Selection {
  Slot old[kBeamLimit];
  Candidate continuations[kBeamLimit * kBeamLimit];  // indexed by slot * V + word: the tie order
  Candidate best[kBeamLimit];
  Opening opening;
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
}

// Layer 1 needs no product: its input is a table row, and its recurrence came with the step before.
__device__ inline void open_rows(const StepArguments& s, int step, const Opening& opening) {
  if (step == s.max_length) return;
  if (thread_index() < opening.count)
    s.rows[opening.first_row + thread_index()] = opening.rows[thread_index()];
  const int units = s.gate_panels * kUnits;
  for (int i = thread_index(); i < opening.count * units; i += kPhotoThreads) {
    const int own = i / units, unit = i % units;
    const float* from_word = s.word_gates + gate_column(s, opening.words[own], unit);
    float gates[4];
#pragma unroll
    for (int gate = 0; gate < 4; ++gate) gates[gate] = from_word[gate * kUnits];
    update_cell(s, step, opening.first_row + own, opening.rows[own].parent, unit, gates,
                s.recurrent1, s.c1, s.h1);
  }
  if (!s.fuses_attention)
    attend(s, opening.rows, opening.count, attention_of(s, step, opening.first_row));
}

// Rows are handed out in whatever order blocks arrive. No result depends on a row's number.
__device__ inline void take_rows(const StepArguments& s, int step, int count, Opening& opening) {
  opening.count = count;
  opening.first_row = atomicAdd(&s.row_counts[step], count);
}

__device__ inline void start(const StepArguments& s, Opening& opening) {
  const int photo = blockIdx.x;
  if (thread_index() == 0) {
    Slot* slots = s.slots + photo * s.beam;
    for (int slot = 0; slot < s.beam; ++slot) slots[slot] = {-infinity(), -1, 0, -1};
    take_rows(s, 0, s.is_finite[photo], opening);
    if (opening.count) slots[0] = {0.f, opening.first_row, 0, -1};
    opening.rows[0] = {photo, -1};
    opening.words[0] = s.forced_words ? s.forced_words[photo * s.max_length] : s.start_token;
  }
  __syncthreads();
  open_rows(s, 0, opening);
}

// By a whole warp.
__device__ inline float log_normaliser(const StepArguments& s, int row) {
  const Softmax* panels = s.softmax + Index{row} * s.word_panels;
  float largest = -infinity(), sum = 0;
  for (int i = lane_index(); i < s.word_panels; i += 32)
    largest = fmaxf(largest, panels[i].largest);
  largest = largest_over<32>(largest);
  for (int i = lane_index(); i < s.word_panels; i += 32)
    sum += panels[i].sum * expf(panels[i].largest - largest);
  return largest + logf(sum_over<32>(sum));
}

// By a whole warp: the best continuations of one slot. A finished hypothesis has one, itself.
__device__ inline void list_continuations(const StepArguments& s, int slot, Slot old,
                                          Candidate* into) {
  if (old.row < 0) {
    const Candidate itself = {lane_index() == 0 ? old.score : -infinity(),
                              slot * s.words + s.end_token};
    if (lane_index() < s.beam) into[lane_index()] = itself;
    return;
  }
  const float normaliser = log_normaliser(s, old.row);
  const Candidate* candidates = s.candidates + Index{old.row} * s.word_panels * s.beam;
  for_each_best<32>(
      s.beam, s.word_panels * s.beam, [&](int i) { return candidates[i]; },
      [&](int rank, Candidate word) {
        if (lane_index() == 0)
          into[rank] = {old.score + (word.value - normaliser), slot * s.words + word.index};
      });
}

// By one thread.
__device__ inline void fill_slots(const StepArguments& s, int photo, Selection& selection) {
  const auto is_open = [&](Candidate best) {
    return best.value > -infinity() && best.index % s.words != s.end_token;
  };
  int count = 0;
  for (int slot = 0; slot < s.beam; ++slot) count += is_open(selection.best[slot]);
  Opening& opening = selection.opening;
  take_rows(s, s.step + 1, count, opening);

  for (int slot = 0, own = 0; slot < s.beam; ++slot) {
    const Candidate best = selection.best[slot];
    const Slot parent = selection.old[best.index / s.words];
    Slot next = {best.value, -1, parent.length, parent.node};
    if (is_open(best)) {
      next = {best.value, opening.first_row + own, parent.length + 1,
              s.step * row_capacity(s) + photo * s.beam + slot};
      s.nodes[next.node] = {parent.node, best.index % s.words, parent.row};
      opening.rows[own] = {photo, parent.row};
      opening.words[own++] = best.index % s.words;
    }
    s.slots[photo * s.beam + slot] = next;
  }
}

// The third kernel of a step: keeps the best of the beam, and runs the next step's layer 1.
__device__ inline void select(const StepArguments& s, Selection& selection) {
  const int photo = blockIdx.x, slot = warp_index();
  if (s.row_counts[s.step] == 0) return;
  if (slot < s.beam) {
    const Slot old = s.slots[photo * s.beam + slot];
    if (lane_index() == 0) selection.old[slot] = old;
    list_continuations(s, slot, old, selection.continuations + slot * s.beam);
  }
  __syncthreads();
  if (warp_index() == 0) {
    for_each_best<32>(
        s.beam, s.beam * s.beam, [&](int i) { return selection.continuations[i]; },
        [&](int rank, Candidate best) {
          if (lane_index() == 0) selection.best[rank] = best;
        });
    if (lane_index() == 0) fill_slots(s, photo, selection);
  }
  __syncthreads();
  open_rows(s, s.step + 1, selection.opening);
}

// Takes the place of select under teacher forcing, where the beam is 1.
__device__ inline void force(const StepArguments& s, Opening& opening) {
  const int photo = blockIdx.x, row = s.slots[photo].row;
  const Index position = Index{photo} * s.max_length + s.step;
  const float not_a_number = __int_as_float(0x7fc00000);
  const float normaliser = row < 0 ? not_a_number : log_normaliser(s, row);
  for (int word = thread_index(); word < s.words; word += kPhotoThreads) {
    s.forced_log_probabilities[position * s.words + word] -= normaliser;
  }
  for (int i = thread_index(); i < s.features; i += kPhotoThreads) {
    s.final_attention[position * s.features + i] =
        row < 0 ? not_a_number : attention_of(s, s.step, row)[i];
  }
  if (row < 0 || s.step + 1 == s.max_length) return;
  __syncthreads();
  if (thread_index() == 0) {
    take_rows(s, s.step + 1, 1, opening);
    s.slots[photo].row = opening.first_row;
    opening.rows[0] = {photo, row};
    opening.words[0] = s.forced_words[position + 1];
  }
  __syncthreads();
  open_rows(s, s.step + 1, opening);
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
    if (lane_index() == 0) s.final_tokens[position] = node.word;
    for (int i = lane_index(); i < s.features; i += 32) {
      s.final_attention[position * s.features + i] = attention_of(s, step, node.row)[i];
    }
    at = node.before;
  }
}

}  // namespace gla::cuda
