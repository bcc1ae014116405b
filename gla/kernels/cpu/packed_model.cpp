#include "packed_model.h"

#include <algorithm>
#include <cmath>

namespace gla::cpu {
namespace {

template <typename Weight>
void pack_panel(const void* source, int depth, const int* rows, int width, char* panel) {
  for (int column = 0; column < width; ++column) {
    if (rows[column] < 0) continue;
    const Weight* row = static_cast<const Weight*>(source) + size_t{1} * rows[column] * depth;
    for (int k = 0; k < depth; ++k) reinterpret_cast<Weight*>(panel)[k * width + column] = row[k];
  }
}

Table<float> widen(const void* source, bool half, int rows, int width) {
  Table<float> table(rows, width);
  for (size_t i = 0; i < size_t{1} * rows * width; ++i) {
    table[0][i] = half ? float_from_half(static_cast<const uint16_t*>(source)[i])
                       : static_cast<const float*>(source)[i];
  }
  return table;
}

const Shape& validated(const Shape& shape, const Tokens& tokens) {
  validate(shape, tokens);
  return shape;
}

}  // namespace

PackedMatrix::PackedMatrix(const Isa& isa, const void* source, bool half, int depth,
                           const ColumnOrder& order)
    : isa_(&isa),
      half_(half),
      depth_(depth),
      panels_(static_cast<int>(order.size()) / isa.panel_width()) {
  const int width = isa.panel_width();
  const int panel_bytes = depth * width * (half ? 2 : 4);
  data_ = Table<char>(panels_ + ceil_div(kFetchSlack, panel_bytes), panel_bytes);
  const auto pack = half ? pack_panel<uint16_t> : pack_panel<float>;
  for (int panel = 0; panel < panels_; ++panel) {
    pack(source, depth, &order[panel * width], width, data_[panel]);
  }
}

void PackedMatrix::multiply(int panel, const float* inputs, size_t input_stride, int rows,
                            float* outputs, size_t output_stride) const {
  isa_->multiply({data_[panel], half_, depth_, inputs, input_stride, rows, outputs, output_stride});
}

void PackedMatrix::multiply_all(Team& team, const Table<float>& inputs, int rows, const float* bias,
                                Table<float>& outputs) const {
  const int width = isa_->panel_width();
  team.run(ceil_div(rows, kMaxRows) * panels_, [&](int task, int) {
    const int first = task / panels_ * kMaxRows, count = std::min(kMaxRows, rows - first);
    const int panel = task % panels_, column = panel * width;
    multiply(panel, inputs[first], inputs.width(), count, outputs[first] + column, outputs.width());
    for (int row = first; bias && row < first + count; ++row) {
      for (int i = column; i < column + width; ++i) outputs[row][i] += bias[i];
    }
  });
}

PackedModel::PackedModel(const Isa& isa, const Shape& shape, const FoldedWeights& weights,
                         const Tokens& tokens, int threads)
    : isa(isa),
      shape(validated(shape, tokens)),
      start_token(tokens.start),
      end_token(tokens.end),
      banned(tokens.banned, tokens.banned + shape.words) {
  const int words = shape.words, hidden = shape.hidden_width, attention = shape.attention_width;
  const auto pack = [&](const void* source, int depth, const ColumnOrder& order) {
    return PackedMatrix(isa, source, weights.half, depth, order);
  };
  const ColumnOrder gates = gate_order(isa.lanes, 0, hidden);
  const ColumnOrder key_columns = plain_order(isa.lanes, 0, attention);
  const ColumnOrder word_columns = plain_order(isa.lanes, 0, words);

  keys = pack(weights.from_features, shape.feature_width, key_columns);
  context = pack(weights.from_features, shape.feature_width,
                 plain_order(isa.lanes, attention, shape.context_width));
  context_gates = pack(weights.context_gates,
                       shape.context_width ? shape.context_width : shape.feature_width, gates);
  layer2_input = pack(weights.from_layer1, hidden, gates);
  layer1_recurrence = pack(weights.from_layer1, hidden, gate_order(isa.lanes, 4 * hidden, hidden));
  logits = pack(weights.from_layer2, hidden, word_columns);
  layer2_recurrence = pack(weights.from_layer2, hidden, gate_order(isa.lanes, words, hidden));
  query = pack(weights.from_layer2, hidden, plain_order(isa.lanes, words + 4 * hidden, attention));
  keys_bias = reorder(weights.keys_bias, key_columns);
  context_gates_bias = reorder(weights.context_gates_bias, gates);
  attention_score = reorder(weights.attention_score, key_columns);
  logits_bias = reorder(weights.logits_bias, word_columns, -INFINITY);

  word_gates = Table<float>(words, gates.size());
  Team team(threads);
  pack(weights.word_gates, shape.embedding_width, gates)
      .multiply_all(team, widen(weights.embedding, weights.half, words, shape.embedding_width),
                    words, reorder(weights.word_gates_bias, gates).data(), word_gates);
}

}  // namespace gla::cpu
