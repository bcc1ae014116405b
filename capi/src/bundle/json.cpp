#include "bundle/json.h"

#include <jansson.h>

#include "failure.h"

namespace gla::capi {

Json::Json(std::shared_ptr<json_t> value, std::string name)
    : value_(std::move(value)), name_(std::move(name)) {}

Json Json::parse(std::string_view text) {
  json_error_t error;
  json_t* root =
      json_loadb(text.empty() ? "" : text.data(), text.size(), JSON_REJECT_DUPLICATES, &error);
  if (!root) {
    throw Failure(GLA_BAD_BUNDLE,
                  "not valid JSON at byte " + std::to_string(error.position) + ": " + error.text);
  }
  return {{root, [](json_t* tree) { json_decref(tree); }}, "the top level"};
}

void Json::expect(bool is_right, const char* type) const {
  if (!is_right) throw Failure(GLA_BAD_BUNDLE, name_ + " is missing, or is not " + type);
}

bool Json::has(const std::string& key) const { return (*this)[key].value_ != nullptr; }

Json Json::operator[](const std::string& key) const {
  expect(json_is_object(value_.get()), "an object");
  return {{value_, json_object_get(value_.get(), key.c_str())}, key};
}

std::vector<std::string> Json::keys() const {
  json_t* object = value_.get();
  expect(json_is_object(object), "an object");
  std::vector<std::string> keys;
  for (void* at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
    keys.emplace_back(json_object_iter_key(at));
  }
  return keys;
}

std::vector<Json> Json::items() const {
  expect(json_is_array(value_.get()), "a list");
  std::vector<Json> items;
  for (size_t i = 0; i < json_array_size(value_.get()); ++i) {
    items.push_back({{value_, json_array_get(value_.get(), i)}, "an item of " + name_});
  }
  return items;
}

bool Json::is_null() const { return json_is_null(value_.get()); }

double Json::number() const {
  expect(json_is_number(value_.get()), "a number");
  return json_number_value(value_.get());
}

bool Json::boolean() const {
  expect(json_is_boolean(value_.get()), "true or false");
  return json_is_true(value_.get());
}

int64_t Json::integer(int64_t lowest, int64_t highest) const {
  expect(json_is_integer(value_.get()), "a whole number");
  const int64_t value = json_integer_value(value_.get());
  require_range(name_.c_str(), value, lowest, highest, GLA_BAD_BUNDLE);
  return value;
}

int32_t Json::int32(int32_t lowest, int32_t highest) const {
  return static_cast<int32_t>(integer(lowest, highest));
}

std::string Json::string() const {
  expect(json_is_string(value_.get()), "a string");
  return json_string_value(value_.get());
}

std::vector<std::string> Json::strings() const {
  std::vector<std::string> strings;
  for (const Json& item : items()) strings.push_back(item.string());
  return strings;
}

int Json::choice(const std::vector<std::string>& known) const {
  const std::string value = string();
  std::string listed;
  for (size_t i = 0; i < known.size(); ++i) {
    if (known[i] == value) return static_cast<int>(i);
    listed += (i ? ", " : "") + known[i];
  }
  throw Failure(GLA_BAD_BUNDLE,
                name_ + " is '" + value + "', but this libgla knows only " + listed);
}

}  // namespace gla::capi
