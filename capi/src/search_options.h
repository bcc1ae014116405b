// A caller's search options over a bundle's own, by the rules of gla/core/search.py.
#pragma once

#include "bundle/bundle.h"
#include "lookup.h"
#include "options.h"

namespace gla::capi {

// gla_call_options_clear and gla_call_options_init.
void write_unset(gla_call_options* options, size_t struct_size);
void write_defaults(gla_call_options* options, size_t struct_size);

class SearchReader {
 public:
  // The bundle must outlive it. Throws GLA_BAD_BUNDLE if its defaults are out of range.
  explicit SearchReader(const Bundle& bundle);

  // NULL gives the bundle's defaults. Refuses what its model cannot honour.
  CallSettings read(const gla_call_options* options) const;

 private:
  struct Choices;

  static Choices defaults_of(const Bundle& bundle);
  Choices choose(const gla_call_options& given) const;
  void check_words(const SearchOptions& options) const;

  const Vocabulary& vocabulary_;
  const int32_t word_count_;  // without the special tokens
  const Lookup lookup_;
  const std::shared_ptr<const Choices> defaults_;
};

}  // namespace gla::capi
