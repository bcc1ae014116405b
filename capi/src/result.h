// One photo's gla_result, and all that it points to.
#pragma once

#include <string>
#include <vector>

#include "bundle/bundle.h"
#include "failure.h"
#include "options.h"
#include "photos/photo.h"
#include "runtime/encoded.h"

namespace gla::capi {

// Where a photo's numbers are.
struct Findings {
  const Encoded& encoded;
  size_t encoded_index;
  const Beams& beams;
  size_t beams_index;
  size_t batch_size;
};

class Result {
 public:
  explicit Result(const Failure& failure);
  // Fails with GLA_NOT_FINITE if the search found nothing.
  Result(const Bundle& bundle, const Photo& photo, const CallSettings& settings,
         const Findings& findings);
  Result(const Result&) = delete;

  const gla_result* view() const { return &view_; }

 private:
  struct Caption {
    std::string text;
    std::vector<std::string> words;
    std::vector<const char*> word_views;
    std::vector<int32_t> tokens;
    std::vector<float> attention;
    std::vector<float> word_scores;
    gla_caption view;
  };
  struct Object {
    std::string label;
    gla_object view;
  };

  void fail(gla_status status, const std::string& message);
  void add_objects(const Manifest& manifest, const Photo& photo, const Findings& findings);
  void add_keywords(const Manifest& manifest, const Findings& findings);
  void fill(Caption& caption, const Bundle& bundle, const SearchOptions& options,
            const Findings& findings, size_t slot) const;

  std::string message_;
  std::vector<int> object_rows_;
  // Each is sized once, since views point into its items.
  std::vector<Caption> captions_;
  std::vector<Object> objects_;
  std::vector<const gla_caption*> alternative_views_;
  std::vector<const gla_object*> object_views_;
  std::vector<std::string> keywords_;
  std::vector<const char*> keyword_views_;
  gla_result view_{};
};

}  // namespace gla::capi
