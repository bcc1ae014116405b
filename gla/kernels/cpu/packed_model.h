// The folded weights, rearranged into panels for one instruction set.
#pragma once

#include <atomic>
#include <vector>

#include "../core/model.h"
#include "packed_matrix.h"

namespace gla::cpu {

// Any number of threads may search on one.
struct PackedModel {
  // With `quantised`, a search's products are in int8, but for those of the raw features.
  PackedModel(const Isa& isa, const Shape& shape, const FoldedWeights& weights,
              const Tokens& tokens, bool quantised = false);
  ~PackedModel();

  // Layer 1's input for a word, bias included. It is computed at the word's first use: a table of
  // all words would take more memory than the rest of the model, and most are never said.
  const float* gates_of(int word) const;

  const Isa& isa;
  const bool quantised;
  const Shape shape;
  const int start_token;
  const int end_token;
  const std::vector<uint8_t> banned;  // [V]

  PackedMatrix keys, context, context_gates;
  PackedMatrix layer2_input, layer1_recurrence;   // of h1
  PackedMatrix logits, layer2_recurrence, query;  // of h2
  std::vector<float> keys_bias, context_gates_bias, attention_score, logits_bias;

 private:
  Inputs embedding_;  // [V, E]
  PackedMatrix word_gates_;
  std::vector<float> word_gates_bias_;
  // No lock, which a forked child could find held. Racing threads compute the same bits.
  mutable std::vector<std::atomic<const Table<float>*>> gates_of_word_;  // [V]
};

}  // namespace gla::cpu
