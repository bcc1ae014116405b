// HDR photos, tone-mapped to sRGB as in gla/photos/hdr.py.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace gla {

// Primaries and a transfer curve, by their numbers in ITU-T H.273.
struct ColourCodes {
  static constexpr int kUnspecified = 2, kBt2020 = 9, kDisplayP3 = 12, kPq = 16, kHlg = 18;
  int primaries = kUnspecified;
  int transfer = kUnspecified;

  bool is_hdr() const { return transfer == kPq || transfer == kHlg; }
};

class ToneMapper {
 public:
  explicit ToneMapper(ColourCodes codes);

  void convert(uint8_t* rgb, size_t width) const;  // [width, 3], in place

 private:
  static constexpr int kSteps = 4095;  // of linear light

  bool is_hlg_;
  std::array<float, 9> to_srgb_;     // [3, 3]
  std::array<float, 256> light_of_;  // 1 is the curve's peak
  std::array<uint8_t, kSteps + 1> level_of_;
};

}  // namespace gla
