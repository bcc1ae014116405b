#include "photos/photo.h"

#include <algorithm>
#include <cstdint>

#include "photos/common.h"
#include "photos/resize.h"

namespace gla {
namespace {

void to_rgb(const uint8_t* in, PixelFormat format, int width, Background& background,
            uint8_t* out) {
  const int step = bytes_per_pixel(format);
  const bool blue_first = format == PixelFormat::kBgr || format == PixelFormat::kBgra;
  for (int x = 0; x < width; ++x, in += step, out += 3) {
    for (int channel = 0; channel < 3; ++channel) {
      out[channel] = in[step == 1 ? 0 : blue_first ? 2 - channel : channel];
    }
    if (step == 4) background.put_under(out, in[3]);
  }
}

std::string shape_of(int64_t width, int64_t height) {
  return std::to_string(width) + " x " + std::to_string(height) + " pixels";
}

}  // namespace

int bytes_per_pixel(PixelFormat format) {
  switch (format) {
    case PixelFormat::kGrey:
      return 1;
    case PixelFormat::kRgb:
    case PixelFormat::kBgr:
      return 3;
    case PixelFormat::kRgba:
    case PixelFormat::kBgra:
      return 4;
  }
  return 0;
}

std::optional<Photo> refuse_if_too_large(int64_t width, int64_t height) {
  if (width <= kMaxPhotoSide && height <= kMaxPhotoSide && width * height <= kMaxPhotoPixels) {
    return std::nullopt;
  }
  return failed_photo(PhotoStatus::kTooLarge,
                      shape_of(width, height) + " is past the limit of " +
                          std::to_string(kMaxPhotoPixels / 1'000'000) + " megapixels, or " +
                          std::to_string(kMaxPhotoSide) + " a side; shrink it first");
}

Photo photo_from_pixels(const RawPixels& pixels, int size) {
  const auto invalid = [](std::string cause) {
    return failed_photo(PhotoStatus::kInvalidArgument, std::move(cause));
  };
  const int step = bytes_per_pixel(pixels.format);
  if (!pixels.data) return invalid("the pixels are NULL");
  if (step == 0) {
    return invalid("there is no pixel format " + std::to_string(static_cast<int>(pixels.format)));
  }
  if (size < 1) return invalid("the square's side must be at least 1");
  if (pixels.width < 1 || pixels.height < 1) {
    return invalid(shape_of(pixels.width, pixels.height) + " is no photo");
  }
  if (auto refusal = refuse_if_too_large(pixels.width, pixels.height)) return *refusal;
  const int64_t shortest = pixels.width * step, longest = PTRDIFF_MAX / pixels.height;
  if ((pixels.stride > -shortest && pixels.stride < shortest) || pixels.stride < -longest ||
      pixels.stride > longest) {
    return invalid("a stride of " + std::to_string(pixels.stride) + " does not fit rows of " +
                   std::to_string(shortest) + " bytes");
  }

  const int width = static_cast<int>(pixels.width), height = static_cast<int>(pixels.height);
  if (pixels.format == PixelFormat::kRgb && width == size && height == size) {
    std::vector<uint8_t> square(shortest * height);
    for (int y = 0; y < height; ++y) {
      std::copy_n(pixels.data + y * pixels.stride, shortest, &square[y * shortest]);
    }
    return {PhotoStatus::kOk, "", std::move(square), width, height};
  }
  std::vector<uint8_t> rgb(size_t{3} * width);
  for (Background background;;) {
    SquareResizer resizer(width, height, Orientation(), size);
    for (int y = 0; y < height; ++y) {
      const uint8_t* row = pixels.data + y * pixels.stride;
      if (pixels.format != PixelFormat::kRgb) {
        to_rgb(row, pixels.format, width, background, rgb.data());
        row = rgb.data();
      }
      resizer.add_row(row);
    }
    if (!background.turn_grey_if_needed())
      return {PhotoStatus::kOk, "", resizer.upright(), width, height};
  }
}

#ifndef GLA_WITH_VIPS
bool can_decode_photos() { return false; }

Photo photo_from_bytes(const void*, size_t, int) {
  return failed_photo(
      PhotoStatus::kUnsupported,
      "this libgla was built without libvips; pass pixels, or rebuild it with libvips");
}
#endif

}  // namespace gla
