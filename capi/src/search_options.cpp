#include "search_options.h"

#include <algorithm>
#include <cmath>

#include "failure.h"
#include "struct_layout.h"

namespace gla::capi {
namespace {

// Keeps a deadline within the clock's range.
constexpr int64_t kTenYearsMs = int64_t{10} * 365 * 24 * 3600 * 1000;

constexpr Layout<gla_call_options> kCallOptions = {
    "gla_call_options",
    offsetof(gla_call_options, timeout_ms) + sizeof(int64_t),
    {0, GLA_UNSET, GLA_UNSET, GLA_UNSET, GLA_UNSET, GLA_UNSET, INT64_MAX, nullptr, nullptr, 0,
     GLA_UNSET}};

std::vector<std::string> banned_words_of(const gla_call_options& given) {
  require_range("banned_word_count", given.banned_word_count, 0, INT32_MAX);
  std::vector<std::string> words;
  for (int32_t i = 0; i < given.banned_word_count; ++i) {
    if (!given.banned_words || !given.banned_words[i]) {
      throw Failure(GLA_INVALID_ARGUMENT, "banned_words or one of its words is NULL");
    }
    words.push_back(given.banned_words[i]);
  }
  return words;
}

}  // namespace

void write_unset(gla_call_options* options, size_t size) {
  write_struct(kCallOptions, options, size);
}

// Clients of the first header may read these back.
void write_defaults(gla_call_options* options, size_t size) {
  write_unset(options, size);
  options->beam_size = 3;
  options->min_length = 1;
  options->max_length = 20;
  options->n_best = 0;
  options->length_penalty = 0;
}

// Every option has a value here.
struct SearchReader::Choices {
  int32_t beam_size = 3, min_length = 1, max_length = 20, n_best = 0, no_repeat_ngram_size = 0;
  double length_penalty = 0;
  std::string prefix;
  std::vector<std::string> banned_words;

  void check_ranges() const;
};

void SearchReader::Choices::check_ranges() const {
  require_range("beam_size", beam_size, 1, kMaxBeam);
  require_range("max_length", max_length, 1, kMaxLength);
  require_range("min_length", min_length, 0, max_length);
  require_range("n_best", n_best, 0, beam_size);
  require_range("no_repeat_ngram_size", no_repeat_ngram_size, 0, kMaxLength);
  if (!(std::fabs(length_penalty) <= 10)) {
    throw Failure(GLA_INVALID_ARGUMENT, "length_penalty must be a number from -10 to 10");
  }
}

SearchReader::SearchReader(const Bundle& bundle)
    : vocabulary_(bundle.vocabulary),
      word_count_(std::count(vocabulary_.banned.begin(), vocabulary_.banned.end(), 0) - 1),
      lookup_(vocabulary_),
      defaults_(std::make_shared<Choices>(defaults_of(bundle))) {}

SearchReader::Choices SearchReader::defaults_of(const Bundle& bundle) try {
  const Json& saved = bundle.manifest.search_defaults;
  Choices defaults;
  const std::map<std::string, int32_t*> counts = {
      {"beam_size", &defaults.beam_size},
      {"min_length", &defaults.min_length},
      {"max_length", &defaults.max_length},
      {"n_best", &defaults.n_best},
      {"no_repeat_ngram_size", &defaults.no_repeat_ngram_size}};
  for (const std::string& name : saved.keys()) {
    const Json value = saved[name];
    if (counts.count(name)) {
      if (name != "n_best" || !value.is_null()) *counts.at(name) = value.int32();
    } else if (name == "length_penalty") {
      defaults.length_penalty = value.number();
    } else if (name == "prefix") {
      defaults.prefix = value.string();
    } else if (name == "banned_words") {
      defaults.banned_words = value.strings();
    } else {
      throw Failure(GLA_BAD_BUNDLE, "this libgla lacks the option " + name + "; upgrade libgla");
    }
  }
  defaults.check_ranges();
  return defaults;
} catch (const Failure& failure) {
  throw Failure(GLA_BAD_BUNDLE,
                bundle.path("manifest.json") + ": search_defaults: " + failure.what());
}

SearchReader::Choices SearchReader::choose(const gla_call_options& given) const {
  const auto either = [](auto value, auto usual) { return value == +GLA_UNSET ? usual : value; };
  Choices chosen;
  chosen.beam_size = either(given.beam_size, defaults_->beam_size);
  chosen.max_length = either(given.max_length, defaults_->max_length);
  // A default gives way to the caller's limit.
  chosen.min_length = either(given.min_length, std::min(defaults_->min_length, chosen.max_length));
  chosen.n_best = either(given.n_best, std::min(defaults_->n_best, chosen.beam_size));
  chosen.no_repeat_ngram_size = either(given.no_repeat_ngram_size, defaults_->no_repeat_ngram_size);
  chosen.length_penalty = either(given.length_penalty, defaults_->length_penalty);
  chosen.prefix = given.prefix ? given.prefix : defaults_->prefix;
  chosen.banned_words = given.banned_words || given.banned_word_count ? banned_words_of(given)
                                                                      : defaults_->banned_words;
  chosen.check_ranges();
  return chosen;
}

// Whatever passes always finds a caption, so an empty beam can only mean NaN.
void SearchReader::check_words(const SearchOptions& options) const {
  if (options.prefix_length > options.max_length) {
    throw Failure(GLA_INVALID_ARGUMENT, "prefix has " + std::to_string(options.prefix_length) +
                                            " words, but max_length allows 0 to " +
                                            std::to_string(options.max_length));
  }
  const int32_t* last = options.banned + options.banned_count;
  const int32_t* both = std::find_first_of(options.banned, last, options.prefix,
                                           options.prefix + options.prefix_length);
  if (both != last) {
    throw Failure(GLA_INVALID_ARGUMENT,
                  "'" + vocabulary_.words[*both] + "' is in both prefix and banned_words");
  }
  // Of t words, at most t - n + 1 can be banned for completing an n-gram.
  const int allowed = word_count_ - options.banned_count, n = options.no_repeat_ngram_size;
  const int longest = std::max(options.prefix_length, allowed == 0 ? 0
                                                      : n          ? allowed + n - 1
                                                                   : kMaxLength);
  if (options.min_length > longest) {
    throw Failure(GLA_INVALID_ARGUMENT,
                  "min_length must be from 0 to " + std::to_string(longest) + ", not " +
                      std::to_string(options.min_length) + ", when " + std::to_string(allowed) +
                      " of the model's words are allowed and no_repeat_ngram_size is " +
                      std::to_string(n));
  }
}

CallSettings SearchReader::read(const gla_call_options* options) const {
  const gla_call_options given = read_struct(kCallOptions, options);
  const std::chrono::milliseconds timeout(std::clamp<int64_t>(given.timeout_ms, 0, kTenYearsMs));
  const Clock::time_point deadline = Clock::now() + timeout;
  const Choices chosen = choose(given);

  const auto tokens = std::make_shared<std::vector<int32_t>>(lookup_.prefix(chosen.prefix));
  const int32_t prefix_length = tokens->size();
  const std::vector<int32_t> banned = lookup_.banned(chosen.banned_words);
  tokens->insert(tokens->end(), banned.begin(), banned.end());
  const SearchOptions search = {chosen.beam_size,  chosen.min_length,
                                chosen.max_length, chosen.no_repeat_ngram_size,
                                prefix_length,     static_cast<int32_t>(banned.size()),
                                tokens->data(),    tokens->data() + prefix_length};
  check_words(search);
  return {search, chosen.n_best ? chosen.n_best : chosen.beam_size, chosen.length_penalty, deadline,
          tokens};
}

}  // namespace gla::capi
