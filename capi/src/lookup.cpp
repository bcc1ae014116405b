#include "lookup.h"

#include <utf8proc.h>

#include <algorithm>
#include <set>
#include <string_view>

#include "failure.h"

namespace gla::capi {
namespace {

// NFKC would make the trade and service marks into letters of the word before them. A soft hyphen
// and an emoji's variation selector are invisible.
std::string without_marks(std::string_view text) {
  constexpr std::pair<std::string_view, std::string_view> kReplacements[] = {
      {"\u2122", " "}, {"\u2120", " "}, {"\u00ad", ""}, {"\ufe0f", ""}};
  std::string kept;
  while (!text.empty()) {
    std::string_view from = text.substr(0, 1), to = from;
    for (const auto& [mark, replacement] : kReplacements) {
      if (text.substr(0, mark.size()) == mark) from = mark, to = replacement;
    }
    kept += to;
    text.remove_prefix(from.size());
  }
  return kept;
}

std::vector<int32_t> nfkc(const std::string& text) {
  constexpr auto kNfkc = utf8proc_option_t(UTF8PROC_STABLE | UTF8PROC_COMPOSE | UTF8PROC_COMPAT);
  const auto* bytes = reinterpret_cast<const uint8_t*>(text.data());
  const utf8proc_ssize_t count = utf8proc_decompose(bytes, text.size(), nullptr, 0, kNfkc);
  if (count < 0) throw Failure(GLA_INVALID_ARGUMENT, "prefix and banned_words must be UTF-8");
  std::vector<int32_t> letters(count);
  utf8proc_decompose(bytes, text.size(), letters.data(), count, kNfkc);
  letters.resize(utf8proc_normalize_utf32(letters.data(), count, kNfkc));
  return letters;
}

std::string in_lower_case(int32_t letter) {
  if (letter == U'\u0130') return "i\u0307";  // the one capital that becomes two characters
  uint8_t bytes[4];
  const int32_t small = letter == U'\u03c2' ? U'\u03c3' : utf8proc_tolower(letter);
  return std::string(bytes, bytes + utf8proc_encode_char(small, bytes));
}

std::vector<std::string> split_at(const char* separators, const std::string& text) {
  std::vector<std::string> parts;
  for (size_t end = 0, start; (start = text.find_first_not_of(separators, end)) != text.npos;) {
    end = text.find_first_of(separators, start);
    parts.push_back(text.substr(start, end - start));
  }
  return parts;
}

// As in gla/core/words.py, but Greek's final sigma becomes the usual one.
std::vector<std::string> split_words(const std::string& text) {
  std::string kept;
  for (const int32_t letter : nfkc(without_marks(text))) {
    const char kind = utf8proc_category_string(letter)[0];
    if (kind == 'L' || kind == 'M' || kind == 'N') {
      kept += in_lower_case(letter);
    } else {
      kept += letter == U'\'' || letter == U'\u2019' ? '\'' : ' ';
    }
  }
  std::vector<std::string> words;
  for (const std::string& part : split_at(" ", kept)) {
    const size_t first = part.find_first_not_of('\''), last = part.find_last_not_of('\'');
    if (first != part.npos) words.push_back(part.substr(first, last + 1 - first));
  }
  return words;
}

// Punctuation stands for itself.
std::string key_of(const std::string& text) {
  std::string key;
  for (const std::string& word : split_words(text)) key += (key.empty() ? "" : " ") + word;
  return key.empty() ? text : key;
}

}  // namespace

Lookup::Lookup(const Vocabulary& vocabulary) : words_(vocabulary.words) {
  for (int32_t token = 0; token < static_cast<int32_t>(words_.size()); ++token) {
    if (token == vocabulary.start || token == vocabulary.end || vocabulary.banned[token]) continue;
    tokens_[key_of(words_[token])].push_back(token);
  }
}

const std::vector<int32_t>* Lookup::spellings(const std::string& word) const {
  const auto found = tokens_.find(key_of(word));
  return found == tokens_.end() ? nullptr : &found->second;
}

std::vector<int32_t> Lookup::prefix(const std::string& text) const {
  std::vector<int32_t> tokens;
  for (const std::string& piece : split_at(" \t\n\r\f\v", text)) {
    for (const std::string& word : spellings(piece) ? std::vector{piece} : split_words(piece)) {
      const std::vector<int32_t>* known = spellings(word);
      if (!known) {
        throw Failure(GLA_INVALID_ARGUMENT,
                      "prefix has '" + word + "', which is not among this model's words");
      }
      const auto as_typed = std::find_if(known->begin(), known->end(),
                                         [&](int32_t token) { return words_[token] == word; });
      tokens.push_back(as_typed == known->end() ? known->front() : *as_typed);
    }
  }
  return tokens;
}

std::vector<int32_t> Lookup::banned(const std::vector<std::string>& words) const {
  std::set<int32_t> tokens;
  for (const std::string& word : words) {
    if (const std::vector<int32_t>* known = spellings(word)) {
      tokens.insert(known->begin(), known->end());
      continue;
    }
    // A phrase, a list, or a compound that the model can say in pieces.
    const std::vector<std::string> parts = split_words(word);
    const auto is_known = [&](const std::string& part) { return spellings(part); };
    if (parts.size() > 1 && (word.find_first_of(" ,") != word.npos ||
                             std::all_of(parts.begin(), parts.end(), is_known))) {
      throw Failure(GLA_INVALID_ARGUMENT, "banned_words has '" + word + "', which is " +
                                              std::to_string(parts.size()) +
                                              " words to this model; ban one word at a time");
    }
  }
  return {tokens.begin(), tokens.end()};
}

}  // namespace gla::capi
