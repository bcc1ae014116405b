#include "search.h"

#include <algorithm>

#include "stepper.h"

namespace gla::cpu {
namespace {

// Hypotheses share their beginnings, so each is the newest node of a tree.
struct Node {
  int before;  // -1 for a first word
  int word;
  float log_probability;
  int attention;  // index of the row that chose the word, counted over all steps
};

struct Slot {
  float score = -INFINITY;
  int node = -1;
  int length = 0;
  int row = -1;  // in the coming step, or -1 if finished or empty
};

class GroupSearch {
 public:
  GroupSearch(const PackedModel& model, Team& team, const Photos& photos,
              const SearchOptions& options)
      : model_(model),
        options_(options),
        stepper_(model, team, photos, photos.count * options.beam),
        slots_(photos.count * options.beam) {
    for (int photo = 0; photo < photos.count; ++photo) {
      if (!stepper_.has_finite_features(photo)) continue;
      slots_[photo * options.beam] = {0.f, -1, 0, static_cast<int>(rows_.size())};
      rows_.push_back({photo, 0, model.start_token});
    }
    bans_.of_all_rows.assign(model.banned.begin(), model.banned.end());
    for (int i = 0; i < options.banned_count; ++i) bans_.of_all_rows[options.banned[i]] = true;
    for (int step = 0; step < options.max_length && !rows_.empty(); ++step) {
      update_bans(step);
      stepper_.step(rows_, {options.beam, &bans_, step + 1 == options.max_length, nullptr, 0});
      const int first_attention = record_attention();
      rows_.clear();
      for (int photo = 0; photo < photos.count; ++photo) select(photo, first_attention);
    }
  }

  void write(const Beams& beams, size_t first_slot) const {
    const size_t features = model_.shape.features, steps = options_.max_length;
    for (size_t i = 0; i < slots_.size(); ++i) {
      const size_t slot = first_slot + i;
      beams.scores[slot] = slots_[i].score;
      beams.lengths[slot] = slots_[i].length;
      size_t position = slot * steps + slots_[i].length;
      for (int node = slots_[i].node; node >= 0; node = nodes_[node].before) {
        beams.tokens[--position] = nodes_[node].word;
        beams.word_scores[position] = nodes_[node].log_probability;
        std::copy_n(&attention_[nodes_[node].attention * features], features,
                    beams.attention + position * features);
      }
    }
  }

 private:
  void update_bans(int step) {
    bans_.only_word = step < options_.prefix_length ? options_.prefix[step] : -1;
    bans_.of_all_rows[model_.end_token] = step < options_.min_length;
    const int n = options_.no_repeat_ngram_size;
    if (n == 0 || step < n) return;
    bans_.of_row.resize(rows_.size());
    for (const Slot& slot : slots_) {
      if (slot.row < 0) continue;
      int said[kMaxLength];
      for (int i = step, node = slot.node; node >= 0; node = nodes_[node].before) {
        said[--i] = nodes_[node].word;
      }
      // Wherever the last n - 1 words stood before, the word that followed them is banned.
      const int* tail = said + step - (n - 1);
      std::vector<int>& repeats = bans_.of_row[slot.row];
      repeats.clear();
      for (const int* ngram = said; ngram < tail; ++ngram) {
        if (std::equal(ngram, ngram + n - 1, tail)) repeats.push_back(ngram[n - 1]);
      }
    }
  }

  int record_attention() {
    const size_t features = model_.shape.features, first = attention_.size() / features;
    attention_.resize((first + rows_.size()) * features);
    for (size_t row = 0; row < rows_.size(); ++row) {
      stepper_.copy_attention(static_cast<int>(row), rows_[row].photo,
                              &attention_[(first + row) * features]);
    }
    return static_cast<int>(first);
  }

  // Keeps the best of a photo's continuations and finished hypotheses, and adds the open ones'
  // rows.
  void select(int photo, int first_attention) {
    const int beam = options_.beam, words = model_.shape.words;
    Slot* slots = &slots_[photo * beam];
    Slot old[kMaxBeam];
    std::copy_n(slots, beam, old);

    Candidate best[kMaxBeam];  // indexed by slot * words + word, which is the order of ties
    Candidate next_words[kMaxBeam][kMaxBeam];  // each slot's best, with their log-probabilities
    for (int slot = 0; slot < beam; ++slot) {
      if (old[slot].row < 0) {
        offer(best, beam, {old[slot].score, slot * words + model_.end_token});
        continue;
      }
      Candidate* next = next_words[slot];
      stepper_.best_logits(old[slot].row, beam, next);
      const float normaliser = stepper_.log_normaliser(old[slot].row);
      for (int i = 0; i < beam; ++i) {
        next[i].value -= normaliser;
        offer(best, beam, {old[slot].score + next[i].value, slot * words + next[i].index});
      }
    }

    for (int slot = 0; slot < beam; ++slot) {
      const Slot& parent = old[best[slot].index / words];
      const int word = best[slot].index % words;
      if (!std::isfinite(best[slot].value)) {
        slots[slot] = {};
      } else if (word == model_.end_token) {
        slots[slot] = {best[slot].value, parent.node, parent.length, -1};
      } else {
        slots[slot] = {best[slot].value, static_cast<int>(nodes_.size()), parent.length + 1,
                       static_cast<int>(rows_.size())};
        const Candidate* chosen = next_words[best[slot].index / words];
        while (chosen->index != word) ++chosen;
        nodes_.push_back({parent.node, word, chosen->value, first_attention + parent.row});
        rows_.push_back({photo, parent.row, word});
      }
    }
  }

  const PackedModel& model_;
  const SearchOptions options_;
  Stepper stepper_;
  Bans bans_;
  std::vector<Slot> slots_;  // [B, K]
  std::vector<Row> rows_;
  std::vector<Node> nodes_;
  std::vector<float> attention_;  // [rows of all steps, F]
};

// Calls work(team, group, first photo) on even groups of at most `largest`, which bounds memory.
template <typename Work>
void in_groups(const PackedModel& model, const Photos& photos, int largest, int threads,
               const Work& work) {
  if (photos.count <= 0) return;
  const Shape& shape = model.shape;
  // A thread with less than this to do in a step costs more in waiting than it saves.
  constexpr int kPanelsPerThread = 4;
  const int panels = model.logits.panels() + model.layer2_recurrence.panels();
  Team team(std::min(threads, ceil_div(panels, kPanelsPerThread)));
  const int size = ceil_div(photos.count, ceil_div(photos.count, largest));
  for (int first = 0; first < photos.count; first += size) {
    const size_t row = size_t{1} * first * shape.features;
    work(team,
         Photos{std::min(size, photos.count - first), photos.features + row * shape.feature_width,
                photos.mask + row},
         size_t{1} * first);
  }
}

}  // namespace

void beam_search(const PackedModel& model, const Photos& photos, const SearchOptions& options,
                 int threads, const Beams& beams) {
  validate(options, model.shape);
  in_groups(model, photos, kMaxRows / options.beam, threads,
            [&](Team& team, const Photos& group, size_t first) {
              GroupSearch(model, team, group, options).write(beams, first * options.beam);
            });
}

void teacher_force(const PackedModel& model, const Photos& photos, const Forcing& forcing,
                   int threads) {
  validate(forcing, photos.count, model.shape);
  const size_t steps = forcing.length, words = model.shape.words;
  in_groups(model, photos, kMaxRows, threads, [&](Team& team, const Photos& group, size_t first) {
    Stepper stepper(model, team, group, group.count);
    std::vector<Row> rows(group.count);
    for (size_t step = 0; step < steps; ++step) {
      const auto position = [&](int photo) { return (first + photo) * steps + step; };
      for (int photo = 0; photo < group.count; ++photo) {
        rows[photo] = {photo, step ? photo : 0, forcing.words[position(photo)]};
      }
      stepper.step(rows, {1, nullptr, step + 1 == steps,
                          forcing.log_probabilities + position(0) * words, steps * words});
      for (int photo = 0; photo < group.count; ++photo) {
        const float normaliser =
            stepper.has_finite_features(photo) ? stepper.log_normaliser(photo) : NAN;
        float* logits = forcing.log_probabilities + position(photo) * words;
        for (size_t word = 0; word < words; ++word) logits[word] -= normaliser;
        stepper.copy_attention(photo, photo,
                               forcing.attention + position(photo) * model.shape.features);
      }
    }
  });
}

}  // namespace gla::cpu
