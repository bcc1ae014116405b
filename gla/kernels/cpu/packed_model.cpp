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
                         const Tokens& tokens, bool quantised)
    : isa(isa),
      quantised(quantised),
      shape(validated(shape, tokens)),
      start_token(tokens.start),
      end_token(tokens.end),
      banned(tokens.banned, tokens.banned + shape.words),
      embedding_(isa, false, shape.words, shape.embedding_width),
      gates_of_word_(shape.words) {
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

  // A word's product is made only once, so it is never quantised.
  const int width = shape.embedding_width;
  for (int word = 0; word < words; ++word) {
    widen_row(weights.embedding, weights.half, word, width, embedding_.values[word]);
  }
  word_gates_ = pack_in_float(weights.word_gates, width, gates);
  word_gates_bias_ = reorder(weights.word_gates_bias, gates);
}

PackedModel::~PackedModel() {
  for (const auto& gates : gates_of_word_) delete gates.load();
}

const float* PackedModel::gates_of(int word) const {
  const Table<float>* known = gates_of_word_[word].load();
  if (known) return (*known)[0];
  auto made = std::make_unique<Table<float>>(1, word_gates_.columns());
  float* gates = (*made)[0];
  for (int panel = 0; panel < word_gates_.panels(); ++panel) {
    word_gates_.multiply(panel, embedding_, word, 1, gates + panel * isa.panel_width(),
                         made->width());
  }
  for (int i = 0; i < word_gates_.columns(); ++i) gates[i] += word_gates_bias_[i];
  if (gates_of_word_[word].compare_exchange_strong(known, made.get())) known = made.release();
  return (*known)[0];
}

}  // namespace gla::cpu
