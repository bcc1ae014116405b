// What raw pixels and decoded files share.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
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

// 0 if it lies past the end.
inline uint64_t number_at(std::string_view file, uint64_t at, size_t bytes,
                          bool big_endian = true) {
  if (at > file.size() || bytes > file.size() - at) return 0;
  uint64_t number = 0;
  for (size_t i = 0; i < bytes; ++i) {
    number = number << 8 | static_cast<uint8_t>(file[at + (big_endian ? i : bytes - 1 - i)]);
  }
  return number;
}

// What transparency is put over. It is white, unless a quarter of what shows would vanish on it,
// as a white logo does. That is known only after the last pixel, so the photo is then read again.
class Background {
 public:
  void put_under(uint8_t* rgb, uint8_t alpha) {
    const int luma = (19595 * rgb[0] + 38470 * rgb[1] + 7471 * rgb[2] + 32768) >> 16;  // Pillow's
    shown_ += alpha > 0;
    nearly_white_ += alpha > 0 && luma >= kNearlyWhite;
    shows_through_ |= alpha < 255;
    for (int c = 0; c < 3; ++c) {
      rgb[c] = static_cast<uint8_t>((rgb[c] * alpha + level_ * (255 - alpha) + 127) / 255);
    }
  }

  // True if it has just done so.
  bool turn_grey_if_needed() {
    if (level_ == kGrey || !shows_through_ || 4 * nearly_white_ <= shown_) return false;
    level_ = kGrey;
    return true;
  }

 private:
  static constexpr int kNearlyWhite = 230, kGrey = 128;
  int level_ = 255;
  int64_t shown_ = 0, nearly_white_ = 0;
  bool shows_through_ = false;
};

}  // namespace gla
