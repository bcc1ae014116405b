// Decoded rows to opaque 8-bit sRGB. Only in builds with libvips.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "photos/common.h"
#include "photos/hdr.h"

namespace gla {

struct RowLayout {
  int width;
  int colours;  // 1 for grey, 3 for RGB, 4 for CMYK
  int bands;    // the colours, then alpha if there is any; the rest are ignored
  bool alpha;
  bool sixteen_bits;
};

class RowToSrgb {
 public:
  // As in browsers, a profile that is damaged or for another colour space counts as absent.
  RowToSrgb(RowLayout layout, std::string_view profile, ColourCodes codes, Background& background);

  void convert(const uint8_t* row, uint8_t* rgb);  // [width, bands] to [width, 3]

 private:
  const uint8_t* to_eight_bits(const uint8_t* row);
  void plain_colours(const uint8_t* row, uint8_t* rgb) const;

  RowLayout layout_;
  Background& background_;
  std::optional<ToneMapper> tone_mapper_;
  std::vector<uint8_t> narrowed_, packed_;
  std::shared_ptr<void> context_, transform_;  // Little CMS's; the transform may be null
};

}  // namespace gla
