// What must be known of a file before libvips sees it.
#pragma once

#include <string>
#include <string_view>

#include "photos/hdr.h"

namespace gla {

enum class FileFormat { kUnknown, kJpeg, kPng, kWebp, kTiff, kBmp, kGif, kAvif, kHeic };

// By the signatures in gla/core/photo_formats.py.
FileFormat format_of(std::string_view file);

// "camera raw" or "JPEG XL", which are known only so that a user is told what they are, or null.
const char* unsupported_format_of(std::string_view file);

// libvips stops reading metadata at a PNG's first pixels, and ImageMagick writes it after them.
// Gives a copy with the chunks that can hold an orientation moved up, or "" if none is late.
std::string with_metadata_first(std::string_view png);

ColourCodes colour_codes_of_png(std::string_view png);

// What libvips does not tell of a TIFF's picture, and would misread.
struct TiffTraits {
  int page = 0;              // the first that is no thumbnail
  bool plain_ycbcr = false;  // YCbCr outside JPEG compression, which it takes for RGB
  bool spare_band = false;   // the band after the colours is not alpha, but a saved mask or ink
};

TiffTraits traits_of_tiff(std::string_view tiff);

}  // namespace gla
