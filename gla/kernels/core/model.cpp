#include "model.h"

#include <cstddef>
#include <cstring>
#include <stdexcept>
#include <string>

namespace gla {
namespace {

void require(const char* name, int value, int lowest, int highest) {
  if (value < lowest || value > highest) {
    throw std::invalid_argument(std::string(name) + " is " + std::to_string(value) +
                                ", but must be from " + std::to_string(lowest) + " to " +
                                std::to_string(highest));
  }
}

}  // namespace

std::vector<int32_t> SearchOptions::key() const {
  std::vector<int32_t> whole(offsetof(SearchOptions, banned_count) / sizeof(int32_t) + 1);
  std::memcpy(whole.data(), this, whole.size() * sizeof(int32_t));
  whole.insert(whole.end(), prefix, prefix + prefix_length);
  whole.insert(whole.end(), banned, banned + banned_count);
  return whole;
}

float float_from_half(uint16_t bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  const float magnitude = exponent ? (1024.f + fraction) * (1 << (exponent - 1)) : fraction;
  return (bits & 0x8000 ? -magnitude : magnitude) * 0x1p-24f;
}

void validate(const Shape& shape, const Tokens& tokens) {
  constexpr int kWidest = 1 << 16;
  require("the number of words", shape.words, 2, 1 << 20);
  require("the number of feature rows", shape.features, 1, 1024);
  require("the feature width", shape.feature_width, 1, kWidest);
  require("the embedding width", shape.embedding_width, 1, kWidest);
  require("the hidden width", shape.hidden_width, 1, kWidest);
  require("the attention width", shape.attention_width, 1, kWidest);
  require("the context width", shape.context_width, 0, kWidest);
  require("attends_to", static_cast<int>(shape.attends_to), 0, 2);
  require("the start token", tokens.start, 0, shape.words - 1);
  require("the end token", tokens.end, 0, shape.words - 1);
}

void validate(const SearchOptions& options) {
  require("the beam size", options.beam, 1, kMaxBeam);
  require("max_length", options.max_length, 1, kMaxLength);
  require("min_length", options.min_length, 0, options.max_length);
}

void validate(const SearchOptions& options, const Shape& shape) {
  validate(options);
  require("no_repeat_ngram_size", options.no_repeat_ngram_size, 0, kMaxLength);
  require("the prefix's length", options.prefix_length, 0, options.max_length);
  require("the number of banned words", options.banned_count, 0, shape.words);
  for (int i = 0; i < options.prefix_length; ++i) {
    require("a word of the prefix", options.prefix[i], 0, shape.words - 1);
  }
  for (int i = 0; i < options.banned_count; ++i) {
    require("a banned word", options.banned[i], 0, shape.words - 1);
  }
}

void validate(const Forcing& forcing, int photos, const Shape& shape) {
  require("the forced length", forcing.length, 1, kMaxLength);
  for (int64_t i = 0; i < int64_t{photos} * forcing.length; ++i) {
    require("a forced word", forcing.words[i], 0, shape.words - 1);
  }
}

}  // namespace gla
