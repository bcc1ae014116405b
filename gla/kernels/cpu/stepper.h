// The fused decoder step for a group of photos: attention, both LSTM layers, softmax and top-k.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "packed_model.h"

namespace gla::cpu {

// One open hypothesis. Finished ones and empty slots have no row, and cost nothing.
struct Row {
  int photo;
  int parent;  // its row in the step before; state is read through this and never reordered
  int word;
};

struct Candidate {
  float value = -INFINITY;
  int index = 0;
};

// Keeps `best` sorted: the higher value first, and the lower index in a tie. Ignores NaN.
inline void offer(Candidate* best, int count, Candidate candidate) {
  const auto beats = [&](const Candidate& other) {
    return candidate.value > other.value ||
           (candidate.value == other.value && candidate.index < other.index);
  };
  int place = count - 1;
  if (!beats(best[place])) return;
  for (; place > 0 && beats(best[place - 1]); --place) best[place] = best[place - 1];
  best[place] = candidate;
}

// Which words may be among a row's best. The softmax still sums over all.
struct Bans {
  int only_word = -1;                    // if set, this word is allowed and no other
  std::vector<uint8_t> of_all_rows;      // [V]
  std::vector<std::vector<int>> of_row;  // empty, or a few more words for each row

  bool allow(int row, int word) const {
    if (of_all_rows[word]) return false;
    return of_row.empty() || std::count(of_row[row].begin(), of_row[row].end(), word) == 0;
  }
};

struct StepRequest {
  int best_words;    // how many to keep for each row; at most kMaxBeam
  const Bans* bans;  // null keeps no words
  bool is_last;      // skips the products that only a next step would read
  float* logits;     // null, or [rows, logits_stride] to receive them all
  size_t logits_stride;
};

class Stepper {
 public:
  // Computes each photo's keys and gate values. `max_rows` is at most kMaxRows.
  Stepper(const PackedModel& model, Team& team, const Photos& photos, int max_rows);

  bool has_finite_features(int photo) const { return finite_[photo]; }

  // In the first step every parent is 0.
  void step(const std::vector<Row>& rows, const StepRequest& request);

  // Results of the last step, by row.
  float log_normaliser(int row) const;
  void best_logits(int row, int count, Candidate* best) const;
  void copy_attention(int row, int photo, float* attention /* [F] */) const;

 private:
  void choose_visible_rows(const Photos& photos);
  void attend(int row, const Row& input);
  void run_layer1(const std::vector<Row>& rows);
  void run_layer2(const std::vector<Row>& rows, const StepRequest& request);
  void run_output(int rows, const StepRequest& request);
  void reduce_logits(int panel, int member, int rows, const StepRequest& request);

  const PackedModel& model_;
  Team& team_;
  const int max_rows_;

  // Only visible feature rows are kept, photo after photo.
  std::vector<int> visible_;        // each one's index among its photo's rows
  std::vector<int> first_visible_;  // [B + 1]
  std::vector<bool> finite_;        // [B]
  Table<float> keys_, values_;

  Inputs h1_, h2_;                                  // [rows, H]
  Table<float> c1_, c2_, old_c1_, old_c2_;          // [rows, H]
  Table<float> recurrent1_, recurrent2_, queries_;  // products of the step before
  Table<float> attention_;                          // [rows, visible rows of the photo]
  Table<Softmax> softmax_;                          // [word panels, rows]
  std::vector<Candidate> best_;                     // [members, rows, kMaxBeam]
};

}  // namespace gla::cpu
