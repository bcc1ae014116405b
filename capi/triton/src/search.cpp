#include "search.h"

#include <strings.h>

#include <algorithm>
#include <cmath>
#include <tuple>

#include "lists.h"

namespace gla::triton {
namespace {

const std::map<std::string, int32_t gla_call_options::*> kCounts = {
    {"beam_size", &gla_call_options::beam_size},
    {"min_length", &gla_call_options::min_length},
    {"max_length", &gla_call_options::max_length},
    {"n_best", &gla_call_options::n_best},
    {"no_repeat_ngram_size", &gla_call_options::no_repeat_ngram_size}};

// Forwarded headers keep the case that each client gave them. Triton reserves triton_*.
bool is_ignored(const std::string& name, const std::vector<std::string>& ignored) {
  const auto matches = [&](const std::string& other) {
    return strcasecmp(name.c_str(), other.c_str()) == 0;
  };
  return name.rfind("triton_", 0) == 0 || std::any_of(ignored.begin(), ignored.end(), matches);
}

[[noreturn]] void refuse_unknown(const std::string& name) {
  std::string known;
  for (const auto& count : kCounts) known += count.first + ", ";
  refuse(
      "unknown parameter '" + name + "'; the search options are " + known +
      "length_penalty, prefix and banned_words; list any other in the model's ignored_parameters");
}

}  // namespace

Search::Search(TRITONBACKEND_Request* request, const std::vector<std::string>& ignored_parameters) {
  uint32_t count;
  check(TRITONBACKEND_RequestParameterCount(request, &count));
  for (uint32_t i = 0; i < count; ++i) {
    const char* name;
    TRITONSERVER_ParameterType type;
    const void* value;
    check(TRITONBACKEND_RequestParameter(request, i, &name, &type, &value));
    if (!read(name, type, value) && !is_ignored(name, ignored_parameters)) refuse_unknown(name);
  }
}

bool Search::read(const std::string& name, TRITONSERVER_ParameterType type, const void* value) {
  const bool is_integer = type == TRITONSERVER_PARAMETER_INT;
  const double number = is_integer ? static_cast<double>(*static_cast<const int64_t*>(value))
                        : type == TRITONSERVER_PARAMETER_DOUBLE ? *static_cast<const double*>(value)
                                                                : NAN;
  const auto require = [&](bool is_right, const char* kind) {
    if (!is_right) refuse(name + " must be " + kind);
  };
  // The bounds keep out GLA_UNSET, and whatever would wrap around.
  if (kCounts.count(name)) {
    require(is_integer, "an integer");
    require(number >= 0 && number <= INT32_MAX, "a small integer, and not negative");
    counts_[name] = static_cast<int32_t>(number);
  } else if (name == "length_penalty") {
    require(std::fabs(number) <= 10, "a number from -10 to 10");
    length_penalty_ = number;
  } else if (name == "prefix") {
    require(type == TRITONSERVER_PARAMETER_STRING, "a string");
    prefix_ = static_cast<const char*>(value);
  } else if (name == "banned_words") {
    require(type == TRITONSERVER_PARAMETER_STRING, "a string of words with commas between them");
    banned_words_ = split_list(static_cast<const char*>(value));
  } else {
    return false;
  }
  return true;
}

bool Search::operator<(const Search& other) const {
  return std::tie(counts_, length_penalty_, prefix_, banned_words_) <
         std::tie(other.counts_, other.length_penalty_, other.prefix_, other.banned_words_);
}

Results Search::run(gla_captioner* captioner, const std::vector<gla_photo>& photos) const {
  gla_call_options options;
  gla_call_options_clear(&options, sizeof options);
  for (const auto& [name, count] : counts_) options.*kCounts.at(name) = count;
  if (length_penalty_) options.length_penalty = *length_penalty_;
  if (prefix_) options.prefix = prefix_->c_str();
  std::vector<const char*> bans;
  if (banned_words_) {
    for (const std::string& word : *banned_words_) bans.push_back(word.c_str());
    options.banned_word_count = static_cast<int32_t>(bans.size());
    bans.push_back(nullptr);  // so that an empty list is not NULL, which is the bundle's list
    options.banned_words = bans.data();
  }

  gla_results* results;
  gla_error* error;
  const gla_status status =
      gla_caption_photos(captioner, photos.data(), photos.size(), &options, &results, &error);
  check(status, error);
  return {results, gla_results_free};
}

}  // namespace gla::triton
