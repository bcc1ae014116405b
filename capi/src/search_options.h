// A caller's search options over a bundle's own, by the rules of gla/core/search.py.
#pragma once

#include "bundle/bundle.h"
#include "lookup.h"
#include "options.h"

namespace gla::capi {

class SearchReader {
 public:
  // The bundle must outlive it. Throws GLA_BAD_BUNDLE if its defaults are out of range.
  explicit SearchReader(const Bundle& bundle);

  // NULL gives the bundle's defaults. Refuses what its model cannot honour.
  CallSettings read(const gla_call_options* options) const;

 private:
  // Every option has a value here.
  struct Choices {
    int32_t beam_size = 3, min_length = 1, max_length = 20, n_best = 0, no_repeat_ngram_size = 0;
    double length_penalty = 0;
    std::string prefix;
    std::vector<std::string> banned_words;

    void check_ranges() const;
  };

  static Choices defaults_of(const Bundle& bundle);
  Choices choose(const gla_call_options& given) const;
  void check_words(const SearchOptions& options) const;

  const Vocabulary& vocabulary_;
  const int32_t word_count_;  // without the special tokens
  const Lookup lookup_;
  const Choices defaults_;
};

}  // namespace gla::capi
