// What raw pixels and decoded files share.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "photos/photo.h"

namespace gla {

inline Photo failed_photo(PhotoStatus status, std::string message) {
  return {status, std::move(message), {}, 0, 0};
}

// The failure, if a photo of this shape is past the limits.
std::optional<Photo> refuse_if_too_large(int64_t width, int64_t height);

// a * b / 255, rounded.
inline int times_fraction(int a, int b) { return (a * b + 127) / 255; }

inline uint8_t over_white(uint8_t level, uint8_t alpha) {
  return static_cast<uint8_t>(255 - times_fraction(255 - level, alpha));
}

}  // namespace gla
