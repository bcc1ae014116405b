// Owning and writing Jansson's trees.
#pragma once

#include <jansson.h>

#include <cstdlib>
#include <memory>
#include <stdexcept>
#include <string>

namespace gla::triton {

struct JsonRelease {
  void operator()(json_t* value) const { json_decref(value); }
};
using Json = std::unique_ptr<json_t, JsonRelease>;

inline std::string dump(const Json& value) {
  constexpr int kFloatDigits = 9;
  const std::shared_ptr<char> text(
      json_dumps(value.get(), JSON_COMPACT | JSON_REAL_PRECISION(kFloatDigits)), std::free);
  if (!text) throw std::runtime_error("a value cannot be written as JSON");
  return text.get();
}

// "" if the key is absent.
inline std::string text_at(const json_t* object, const char* key) {
  const char* text = json_string_value(json_object_get(object, key));
  return text ? text : "";
}

}  // namespace gla::triton
