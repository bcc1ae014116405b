// What a JPEG's markers say, and libvips does not tell.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace gla {

struct JpegTraits {
  // A file of several scans is held whole, at two bytes a sample, however small it comes out.
  int64_t coefficient_bytes = 0;
  // If every scan is there and no end marker follows: the file, less a trailer such as a video.
  std::string_view unended;
};

JpegTraits traits_of_jpeg(std::string_view jpeg);

// Ended at once, and ended after noise. If both give the same pixels, the file lacks none.
std::array<std::string, 2> with_two_endings(std::string_view jpeg);

}  // namespace gla
