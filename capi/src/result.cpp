#include "result.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace gla::capi {
namespace {

bool all_finite(const std::vector<float>& batch, size_t photo, size_t count) {
  const float* values = batch.data() + photo * count;
  return std::all_of(values, values + count, [](float value) { return std::isfinite(value); });
}

// The slots of the photo's n_best hypotheses, in their final order. A tie goes to the lower slot.
std::vector<size_t> best_first(const Findings& findings, const CallSettings& settings) {
  const Beams& beams = findings.beams;
  const SearchOptions& search = settings.search;
  std::vector<std::pair<double, size_t>> ranked;
  for (size_t first = findings.beams_index * search.beam, slot = first; slot < first + search.beam;
       ++slot) {
    if (!(beams.scores[slot] > -INFINITY)) continue;
    const int length = std::min(beams.lengths[slot] + 1, search.max_length);  // with any end token
    ranked.emplace_back(-beams.scores[slot] / std::pow(length, settings.length_penalty), slot);
  }
  std::sort(ranked.begin(), ranked.end());
  ranked.resize(std::min<size_t>(ranked.size(), settings.n_best));
  std::vector<size_t> slots;
  for (const auto& hypothesis : ranked) slots.push_back(hypothesis.second);
  return slots;
}

std::string label_name(const Manifest& manifest, int64_t label) {
  const bool has_name = label >= 0 && static_cast<size_t>(label) < manifest.labels.size();
  return has_name ? manifest.labels[label] : std::to_string(label);
}

// The formula in docs/bundle.md. `support` is the photo's, [V].
float confidence_of(const gla_caption& caption, const float* support,
                    const ConfidenceWeights& weights) {
  double best = 0, worst = 0, mean_score = 0;
  for (size_t word = 0; word < caption.word_count; ++word) {
    best = std::max<double>(best, support[caption.tokens[word]]);
    worst = std::min<double>(worst, support[caption.tokens[word]]);
    mean_score += double{caption.word_scores[word]} / caption.word_count;
  }
  const double logit =
      weights.bias + weights.best * best + weights.worst * worst + weights.word_score * mean_score;
  return 1 / (1 + std::exp(-logit));
}

}  // namespace

Result::Result(const Failure& failure) { fail(failure.status(), failure.what()); }

Result::Result(const Bundle& bundle, const Photo& photo, const CallSettings& settings,
               const Findings& findings) {
  const Shape& shape = bundle.manifest.shape;
  const std::vector<size_t> slots = best_first(findings, settings);
  // A NaN score masks its object, so the decoder alone would not notice it.
  const bool has_scores =
      all_finite(findings.encoded.scores, findings.encoded_index, findings.encoded.objects) &&
      (!bundle.manifest.confidence ||
       all_finite(findings.encoded.support, findings.encoded_index, shape.words));
  if (slots.empty() || !has_scores) {
    const bool was_encoded =
        has_scores && all_finite(findings.encoded.features, findings.encoded_index,
                                 size_t{1} * shape.features * shape.feature_width);
    fail(GLA_NOT_FINITE,
         std::string("the ") + (was_encoded ? "decoder" : "encoder") + " gave NaN or infinity" +
             (bundle.manifest.precision == "fp16" ? "; it overflows fp16, so export in fp32" : ""));
    return;
  }

  add_objects(bundle.manifest, photo, findings);
  add_keywords(bundle.manifest, findings);
  captions_.resize(slots.size());
  for (size_t rank = 0; rank < slots.size(); ++rank) {
    fill(captions_[rank], bundle, settings.search, findings, slots[rank]);
    if (rank) alternative_views_.push_back(&captions_[rank].view);
  }
  view_ = {sizeof view_,
           GLA_OK,
           "",
           &captions_.front().view,
           alternative_views_.size(),
           alternative_views_.data(),
           object_views_.size(),
           object_views_.data(),
           photo.width,
           photo.height,
           findings.batch_size,
           keyword_views_.size(),
           keyword_views_.data()};
}

void Result::fail(gla_status status, const std::string& message) {
  message_ = message;
  view_.struct_size = sizeof view_;
  view_.status = status;
  view_.message = message_.c_str();
}

void Result::add_objects(const Manifest& manifest, const Photo& photo, const Findings& findings) {
  const Encoded& encoded = findings.encoded;
  const int rows = manifest.shape.features;
  for (int row = 1; row <= encoded.objects; ++row) {
    if (encoded.mask[findings.encoded_index * rows + row]) object_rows_.push_back(row);
  }
  objects_.resize(object_rows_.size());
  for (size_t i = 0; i < objects_.size(); ++i) {
    const size_t at = findings.encoded_index * encoded.objects + object_rows_[i] - 1;
    const int64_t label = encoded.labels[at];
    const float* box = &encoded.boxes[4 * at];
    Object& object = objects_[i];
    object.label = label_name(manifest, label);
    object.view = {
        sizeof object.view,
        object.label.c_str(),
        encoded.scores[at],
        {box[0] * photo.width, box[1] * photo.height, box[2] * photo.width, box[3] * photo.height},
        static_cast<int32_t>(label)};
    object_views_.push_back(&object.view);
  }
}

void Result::add_keywords(const Manifest& manifest, const Findings& findings) {
  const Encoded& encoded = findings.encoded;
  for (int slot = 0; slot < encoded.keyword_slots; ++slot) {
    const int64_t label = encoded.keywords[findings.encoded_index * encoded.keyword_slots + slot];
    if (label >= 0) keywords_.push_back(label_name(manifest, label));
  }
  for (const std::string& keyword : keywords_) keyword_views_.push_back(keyword.c_str());
}

void Result::fill(Caption& caption, const Bundle& bundle, const SearchOptions& options,
                  const Findings& findings, size_t slot) const {
  const Beams& beams = findings.beams;
  const int length = beams.lengths[slot], rows = bundle.manifest.shape.features;
  for (int word = 0; word < length; ++word) {
    const size_t step = slot * options.max_length + word;
    caption.tokens.push_back(beams.tokens[step]);
    caption.words.push_back(bundle.vocabulary.words.at(beams.tokens[step]));
    caption.text += (word ? " " : "") + caption.words.back();
    caption.word_scores.push_back(beams.word_scores[step]);
    // Rows without a box count as the scene.
    const float* weights = beams.attention + step * rows;
    const float* boxless = weights + 1 + findings.encoded.objects;
    caption.attention.push_back(std::accumulate(boxless, weights + rows, *weights));
    for (int row : object_rows_) caption.attention.push_back(weights[row]);
  }
  for (const std::string& word : caption.words) caption.word_views.push_back(word.c_str());
  caption.view = {sizeof caption.view,
                  caption.text.c_str(),
                  beams.scores[slot],
                  length == options.max_length,
                  caption.words.size(),
                  caption.word_views.data(),
                  caption.tokens.data(),
                  caption.attention.data(),
                  caption.word_scores.data(),
                  0,
                  0};
  if (const auto& weights = bundle.manifest.confidence) {
    const size_t first = findings.encoded_index * bundle.manifest.shape.words;
    caption.view.confidence =
        confidence_of(caption.view, &findings.encoded.support[first], *weights);
    caption.view.has_confidence = 1;
  }
}

}  // namespace gla::capi
