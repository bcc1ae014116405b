// The folded weights, rearranged into panels for one instruction set.
#pragma once

#include <vector>

#include "../core/columns.h"
#include "../core/model.h"
#include "isa.h"
#include "table.h"
#include "team.h"

namespace gla::cpu {

class PackedMatrix {
 public:
  PackedMatrix() = default;
  PackedMatrix(const Isa& isa, const void* source, bool half, int depth, const ColumnOrder& order);

  int panels() const { return panels_; }
  int columns() const { return panels_ * isa_->panel_width(); }

  // One panel times at most kMaxRows rows. `outputs` points at the panel's first column.
  void multiply(int panel, const float* inputs, size_t input_stride, int rows, float* outputs,
                size_t output_stride) const;
  // All panels times any number of rows, plus `bias` [columns] unless it is null.
  void multiply_all(Team& team, const Table<float>& inputs, int rows, const float* bias,
                    Table<float>& outputs) const;

 private:
  const Isa* isa_ = nullptr;
  bool half_ = false;
  int depth_ = 0;
  int panels_ = 0;
  Table<char> data_;  // [panels, depth * panel width]
};

// Never changed once made, so any number of threads may search on one.
struct PackedModel {
  PackedModel(const Isa& isa, const Shape& shape, const FoldedWeights& weights,
              const Tokens& tokens, int threads);

  const Isa& isa;
  const Shape shape;
  const int start_token;
  const int end_token;
  const std::vector<uint8_t> banned;  // [V]

  Table<float> word_gates;  // [V, gate columns] layer 1's input, bias included
  PackedMatrix keys, context, context_gates;
  PackedMatrix layer2_input, layer1_recurrence;   // of h1
  PackedMatrix logits, layer2_recurrence, query;  // of h2
  std::vector<float> keys_bias, context_gates_bias, attention_score, logits_bias;
};

}  // namespace gla::cpu
