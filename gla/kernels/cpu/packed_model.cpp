#include "packed_model.h"

#include <cmath>

namespace gla::cpu {
namespace {

const Shape& validated(const Shape& shape, const Tokens& tokens) {
  validate(shape, tokens);
  return shape;
}

}  // namespace

PackedModel::PackedModel(const Isa& isa, const Shape& shape, const FoldedWeights& weights,
                         const Tokens& tokens, int threads, bool quantised)
    : isa(isa),
      quantised(quantised),
      shape(validated(shape, tokens)),
      start_token(tokens.start),
      end_token(tokens.end),
      banned(tokens.banned, tokens.banned + shape.words) {
  const int words = shape.words, hidden = shape.hidden_width, attention = shape.attention_width;
  const auto pack = [&](const void* source, int depth, const ColumnOrder& order) {
    return PackedMatrix(isa, source, weights.half, quantised, depth, order);
  };
  // Features and Emb's outputs mix columns of very different sizes, which int8 serves badly. Their
  // products are made only once a photo.
  const auto pack_in_float = [&](const void* source, int depth, const ColumnOrder& order) {
    return PackedMatrix(isa, source, weights.half, false, depth, order);
  };
  const ColumnOrder gates = gate_order(isa.lanes, 0, hidden);
  const ColumnOrder key_columns = plain_order(isa.lanes, 0, attention);
  const ColumnOrder word_columns = plain_order(isa.lanes, 0, words);

  const int features = shape.feature_width, embedded = shape.context_width;
  keys = pack_in_float(weights.from_features, features, key_columns);
  context =
      pack_in_float(weights.from_features, features, plain_order(isa.lanes, attention, embedded));
  context_gates = pack_in_float(weights.context_gates, embedded ? embedded : features, gates);
  layer2_input = pack(weights.from_layer1, hidden, gates);
  layer1_recurrence = pack(weights.from_layer1, hidden, gate_order(isa.lanes, 4 * hidden, hidden));
  logits = pack(weights.from_layer2, hidden, word_columns);
  layer2_recurrence = pack(weights.from_layer2, hidden, gate_order(isa.lanes, words, hidden));
  query = pack(weights.from_layer2, hidden, plain_order(isa.lanes, words + 4 * hidden, attention));
  keys_bias = reorder(weights.keys_bias, key_columns);
  context_gates_bias = reorder(weights.context_gates_bias, gates);
  attention_score = reorder(weights.attention_score, key_columns);
  logits_bias = reorder(weights.logits_bias, word_columns, -INFINITY);

  // The table costs a search nothing, so it is never quantised.
  const int width = shape.embedding_width;
  Inputs embedding(isa, false, words, width);
  for (int word = 0; word < words; ++word) {
    widen_row(weights.embedding, weights.half, word, width, embedding.values[word]);
  }
  word_gates = Table<float>(words, gates.size());
  Team team(threads);
  pack_in_float(weights.word_gates, width, gates)
      .multiply_all(team, embedding, words, reorder(weights.word_gates_bias, gates).data(),
                    word_gates);
}

}  // namespace gla::cpu
