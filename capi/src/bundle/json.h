// Typed reads from Jansson's trees. Each throws GLA_BAD_BUNDLE, naming the value at fault.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

struct json_t;

namespace gla::capi {

class Json {
 public:
  static Json parse(std::string_view text);

  bool has(const std::string& key) const;
  Json operator[](const std::string& key) const;
  std::vector<std::string> keys() const;
  std::vector<Json> items() const;

  bool is_null() const;
  bool boolean() const;
  double number() const;
  int64_t integer(int64_t lowest = 0, int64_t highest = INT64_MAX) const;
  int32_t int32(int32_t lowest = 0, int32_t highest = INT32_MAX) const;
  std::string string() const;
  std::vector<std::string> strings() const;
  // The position of this string among `known`.
  int choice(const std::vector<std::string>& known) const;

 private:
  Json(std::shared_ptr<json_t> value, std::string name);
  void expect(bool is_right, const char* type) const;

  std::shared_ptr<json_t> value_;  // null if absent; keeps the whole tree alive
  std::string name_;
};

}  // namespace gla::capi
