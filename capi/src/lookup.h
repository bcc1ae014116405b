// Finding the words that a caller gave in a vocabulary, by the rules of gla/core/lookup.py.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "bundle/manifest.h"

namespace gla::capi {

// It throws GLA_INVALID_ARGUMENT, also for text that is not UTF-8.
class Lookup {
 public:
  // The vocabulary must outlive it.
  explicit Lookup(const Vocabulary& vocabulary);

  std::vector<int32_t> prefix(const std::string& text) const;
  // In ascending order, with every spelling of each word.
  std::vector<int32_t> banned(const std::vector<std::string>& words) const;

 private:
  const std::vector<int32_t>* spellings(const std::string& word) const;

  const std::vector<std::string>& words_;
  std::unordered_map<std::string, std::vector<int32_t>> tokens_;
};

}  // namespace gla::capi
