// Encoded bytes and raw pixels to the encoder's square, by the rule in docs/photos.md.
//
// Any number of threads may call these at once. They never print or abort, and the only exception
// that they let out is std::bad_alloc.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace gla {

// The same limits as in gla/photos/formats.py.
constexpr int64_t kMaxPhotoPixels = 250'000'000;
constexpr int64_t kMaxPhotoSide = 1'000'000;
constexpr uint64_t kMaxPhotoBytes = 500'000'000, kMaxTiffBytes = 4'000'000'000;

enum class PhotoStatus {
  kOk,
  kInvalidArgument,  // a null pointer, a side under 1, a stride shorter than a row, no such format
  kUnreadable,       // empty, truncated, damaged, or no photo
  kTooLarge,         // past one of those limits
  kUnsupported,      // camera raw or JPEG XL, or a format that this build cannot read
};

// One byte a channel, in this order in memory. Alpha is not premultiplied.
enum class PixelFormat : int32_t { kRgb, kBgr, kRgba, kBgra, kGrey };

// Upright sRGB pixels that the caller owns.
struct RawPixels {
  const uint8_t* data;  // the top row
  int64_t width;
  int64_t height;
  int64_t stride;  // bytes from one row to the next; negative if rows are stored bottom first
  PixelFormat format;
};

struct Photo {
  PhotoStatus status = PhotoStatus::kOk;
  std::string message;          // on failure, the cause in one line, without the photo's name
  std::vector<uint8_t> square;  // [size, size, 3] RGB; empty on failure
  int32_t width = 0;            // of the upright photo, before resizing
  int32_t height = 0;
};

// Whether this build has libvips. Without it, photo_from_bytes always gives kUnsupported.
bool can_decode_photos();

Photo photo_from_bytes(const void* bytes, size_t length, int size);

// Works in every build. RGB that is already size x size passes through untouched.
Photo photo_from_pixels(const RawPixels& pixels, int size);

// Bytes a pixel, or 0 if `format` is none of the above.
int bytes_per_pixel(PixelFormat format);

}  // namespace gla
