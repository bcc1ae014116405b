// Reading and writing the structs of gla.h, which a caller may know in a shorter or a longer form.
#pragma once

#include <algorithm>
#include <cstring>
#include <string>

#include "failure.h"

namespace gla::capi {

constexpr size_t kLargestStruct = 1024;

template <typename Struct>
struct Layout {
  const char* name;
  size_t first_size;  // in the first released header
  Struct defaults;
};

template <typename Struct>
void check_size(const Layout<Struct>& layout, size_t size) {
  if (size < layout.first_size || size > kLargestStruct || size % alignof(Struct)) {
    throw Failure(GLA_INVALID_ARGUMENT, std::string(layout.name) + ".struct_size is " +
                                            std::to_string(size) + "; set it to sizeof(" +
                                            layout.name + ")");
  }
}

template <typename Struct>
void write_struct(const Layout<Struct>& layout, Struct* target, size_t size) {
  if (!target) throw Failure(GLA_INVALID_ARGUMENT, "options is NULL");
  check_size(layout, size);
  std::memset(target, 0, size);
  std::memcpy(target, &layout.defaults, std::min(size, sizeof(Struct)));
  target->struct_size = size;
}

// Fields that an older caller lacks keep their defaults. A newer caller's must be unused.
template <typename Struct>
Struct read_struct(const Layout<Struct>& layout, const void* source) {
  Struct value = layout.defaults;
  if (!source) return value;
  size_t size;
  std::memcpy(&size, source, sizeof size);
  check_size(layout, size);
  const size_t known = std::min(size, sizeof value);
  const char* bytes = static_cast<const char*>(source);
  if (std::any_of(bytes + known, bytes + size, [](char byte) { return byte != 0; })) {
    throw Failure(GLA_INVALID_ARGUMENT,
                  std::string(layout.name) + " sets a field that this libgla lacks; upgrade it");
  }
  std::memcpy(&value, source, known);
  return value;
}

}  // namespace gla::capi
