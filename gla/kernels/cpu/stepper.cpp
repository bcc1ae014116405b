#include "stepper.h"

#include <algorithm>

namespace gla::cpu {

Stepper::Stepper(const PackedModel& model, Team& team, const Photos& photos, int max_rows)
    : model_(model),
      team_(team),
      max_rows_(max_rows),
      h1_(model.isa, model.quantised, max_rows, model.shape.hidden_width),
      h2_(model.isa, model.quantised, max_rows, model.shape.hidden_width),
      recurrent1_(max_rows, model.layer1_recurrence.columns()),
      recurrent2_(max_rows, model.layer2_recurrence.columns()),
      queries_(max_rows, model.query.columns()),
      attention_(max_rows, model.shape.features),
      softmax_(model.logits.panels(), max_rows),
      best_(team.size() * max_rows * kMaxBeam) {
  for (Table<float>* state : {&c1_, &c2_, &old_c1_, &old_c2_}) {
    *state = Table<float>(max_rows, staggered(model.shape.hidden_width));
  }

  choose_visible_rows(photos);
  const int count = static_cast<int>(visible_.size()), width = model.shape.feature_width;
  Inputs features(model.isa, false, count, width);
  finite_.assign(photos.count, true);
  for (int photo = 0; photo < photos.count; ++photo) {
    for (int i = first_visible_[photo]; i < first_visible_[photo + 1]; ++i) {
      const float* row =
          photos.features + (size_t{1} * photo * model.shape.features + visible_[i]) * width;
      std::copy_n(row, width, features.values[i]);
      if (!std::all_of(row, row + width, [](float x) { return std::isfinite(x); })) {
        finite_[photo] = false;
      }
    }
  }

  keys_ = Table<float>(count, model.keys.columns());
  model.keys.multiply_all(team, features, count, model.keys_bias.data(), keys_);
  if (model.shape.context_width) {
    Inputs embedded(model.isa, false, count, model.shape.context_width, model.context.columns());
    model.context.multiply_all(team, features, count, nullptr, embedded.values);
    features = std::move(embedded);
  }
  values_ = Table<float>(count, staggered(model.context_gates.columns()));
  model.context_gates.multiply_all(team, features, count, model.context_gates_bias.data(), values_);
}

void Stepper::choose_visible_rows(const Photos& photos) {
  const Shape& shape = model_.shape;
  const int first = shape.attends_to == AttendsTo::kLocal ? 1 : 0;
  const int last = shape.attends_to == AttendsTo::kGlobal ? 1 : shape.features;
  first_visible_ = {0};
  for (int photo = 0; photo < photos.count; ++photo) {
    for (int row = first; row < last; ++row) {
      if (photos.mask[photo * shape.features + row]) visible_.push_back(row);
    }
    if (static_cast<int>(visible_.size()) == first_visible_.back()) visible_.push_back(0);
    first_visible_.push_back(static_cast<int>(visible_.size()));
  }
}

void Stepper::step(const std::vector<Row>& rows, const StepRequest& request) {
  std::swap(c1_, old_c1_);
  std::swap(c2_, old_c2_);
  run_layer1(rows);
  run_layer2(rows, request);
  h2_.finish_rows(team_, static_cast<int>(rows.size()));
  run_output(static_cast<int>(rows.size()), request);
}

void Stepper::attend(int row, const Row& input) {
  const int first = first_visible_[input.photo], count = first_visible_[input.photo + 1] - first;
  float* weights = attention_[row];
  for (int i = 0; i < count; ++i) {
    weights[i] = model_.isa.relevance(queries_[input.parent], keys_[first + i],
                                      model_.attention_score.data(), model_.keys.columns());
  }
  const float largest = *std::max_element(weights, weights + count);
  float sum = 0;
  for (int i = 0; i < count; ++i) sum += weights[i] = std::exp(weights[i] - largest);
  for (int i = 0; i < count; ++i) weights[i] /= sum;
}

// Layer 1 needs no product: its input is a table row, and its recurrence came with the step before.
void Stepper::run_layer1(const std::vector<Row>& rows) {
  const Isa& isa = model_.isa;
  const int count = static_cast<int>(rows.size());
  for (const Row& input : rows) model_.gates_of(input.word);  // it may throw, which no task may
  team_.run(2 * count, [&](int task, int) {
    const int row = task % count;
    const Row& input = rows[row];
    if (task < count) return attend(row, input);
    const float* gates = model_.gates_of(input.word);
    for (int unit = 0; unit < model_.shape.hidden_width; unit += isa.lanes) {
      isa.update_cell(gates + 4 * unit, recurrent1_[input.parent] + 4 * unit, Context{},
                      old_c1_[input.parent] + unit, c1_[row] + unit, h1_.values[row] + unit);
    }
    h1_.finish_row(row);
  });
}

void Stepper::run_layer2(const std::vector<Row>& rows, const StepRequest& request) {
  const Isa& isa = model_.isa;
  const int count = static_cast<int>(rows.size()), width = isa.panel_width();
  const int panels = model_.layer2_input.panels();
  team_.run(request.is_last ? panels : 2 * panels, [&](int task, int) {
    const int panel = task % panels, column = panel * width, unit = panel * isa.lanes;
    if (task >= panels) {
      return model_.layer1_recurrence.multiply(panel, h1_, 0, count, recurrent1_[0] + column,
                                               recurrent1_.width());
    }
    alignas(64) float gates[kMaxRows * kMaxPanelWidth];
    model_.layer2_input.multiply(panel, h1_, 0, count, gates, width);
    for (int row = 0; row < count; ++row) {
      const Row& input = rows[row];
      const int first = first_visible_[input.photo];
      const Context context = {attention_[row], values_[first] + column, values_.width(),
                               first_visible_[input.photo + 1] - first};
      isa.update_cell(gates + row * width, recurrent2_[input.parent] + column, context,
                      old_c2_[input.parent] + unit, c2_[row] + unit, h2_.values[row] + unit);
    }
  });
}

void Stepper::run_output(int rows, const StepRequest& request) {
  std::fill(best_.begin(), best_.end(), Candidate{});
  const int words = model_.logits.panels(), gates = model_.layer2_recurrence.panels();
  const auto keep = [&](const PackedMatrix& matrix, int panel, Table<float>& into) {
    matrix.multiply(panel, h2_, 0, rows, into[0] + panel * model_.isa.panel_width(), into.width());
  };
  team_.run(request.is_last ? words : words + gates + model_.query.panels(),
            [&](int task, int member) {
              if (task < words) return reduce_logits(task, member, rows, request);
              if (task < words + gates)
                return keep(model_.layer2_recurrence, task - words, recurrent2_);
              keep(model_.query, task - words - gates, queries_);
            });
}

// Sums are kept by panel and not by thread, so that their order never depends on scheduling.
void Stepper::reduce_logits(int panel, int member, int rows, const StepRequest& request) {
  const int width = model_.isa.panel_width(), first_word = panel * width;
  const int words = std::min(width, model_.shape.words - first_word);
  alignas(64) float tile[kMaxRows * kMaxPanelWidth];
  model_.logits.multiply(panel, h2_, 0, rows, tile, width);
  for (int row = 0; row < rows; ++row) {
    float* logits = tile + row * width;
    const Softmax softmax = model_.isa.finish_logits(logits, &model_.logits_bias[first_word]);
    softmax_[panel][row] = softmax;
    if (request.logits) {
      std::copy_n(logits, words, request.logits + row * request.logits_stride + first_word);
    }
    if (!request.bans) continue;
    Candidate* best = &best_[(member * max_rows_ + row) * kMaxBeam];
    if (const int only = request.bans->only_word; only >= 0) {
      if (only / width == panel) best[0] = {logits[only - first_word], only};
      continue;
    }
    const Candidate& worst = best[request.best_words - 1];
    if (softmax.largest < worst.value) continue;
    for (int i = 0; i < words; ++i) {
      if (logits[i] >= worst.value && request.bans->allow(row, first_word + i)) {
        offer(best, request.best_words, {logits[i], first_word + i});
      }
    }
  }
}

float Stepper::log_normaliser(int row) const {
  const int panels = model_.logits.panels();
  float largest = -INFINITY, sum = 0;
  for (int panel = 0; panel < panels; ++panel)
    largest = std::max(largest, softmax_[panel][row].largest);
  for (int panel = 0; panel < panels; ++panel) {
    sum += softmax_[panel][row].sum * std::exp(softmax_[panel][row].largest - largest);
  }
  return largest + std::log(sum);
}

void Stepper::best_logits(int row, int count, Candidate* best) const {
  std::fill_n(best, count, Candidate{});
  for (int member = 0; member < team_.size(); ++member) {
    for (int i = 0; i < count; ++i)
      offer(best, count, best_[(member * max_rows_ + row) * kMaxBeam + i]);
  }
}

void Stepper::copy_attention(int row, int photo, float* attention) const {
  std::fill_n(attention, model_.shape.features, 0.f);
  const int first = first_visible_[photo];
  for (int i = first; i < first_visible_[photo + 1]; ++i)
    attention[visible_[i]] = attention_[row][i - first];
}

}  // namespace gla::cpu
