#include "photos/hdr.h"

#include <algorithm>
#include <cmath>

namespace gla {
namespace {

constexpr float kWhiteNits = 203, kHlgPeakNits = 1000, kPqPeakNits = 10'000;  // ITU-R BT.2408
constexpr float kKnee = 0.75f;  // of white: less light is kept as it is, and more is compressed

double light_of_pq(double signal) {
  const double root = std::pow(signal, 32.0 / 2523);
  const double ratio = std::max(root - 107.0 / 128, 0.0) / (2413.0 / 128 - 2392.0 / 128 * root);
  return std::pow(ratio, 8192.0 / 1305);
}

double light_of_hlg(double signal) {
  if (signal <= 0.5) return signal * signal / 3;
  return (std::exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12;
}

std::array<float, 9> srgb_of_primaries(int primaries) {
  switch (primaries) {
    case ColourCodes::kBt2020:
      return {1.6605f,  -0.5876f, -0.0728f, -0.1246f, 1.1329f,
              -0.0083f, -0.0182f, -0.1006f, 1.1187f};
    case ColourCodes::kDisplayP3:
      return {1.2249f, -0.2249f, 0, -0.0421f, 1.0421f, 0, -0.0196f, -0.0786f, 1.0983f};
    default:
      return {1, 0, 0, 0, 1, 0, 0, 0, 1};
  }
}

}  // namespace

ToneMapper::ToneMapper(ColourCodes codes)
    : is_hlg_(codes.transfer == ColourCodes::kHlg), to_srgb_(srgb_of_primaries(codes.primaries)) {
  for (int level = 0; level < 256; ++level) {
    light_of_[level] = static_cast<float>((is_hlg_ ? light_of_hlg : light_of_pq)(level / 255.0));
  }
  for (int step = 0; step <= kSteps; ++step) {
    const double light = static_cast<double>(step) / kSteps;
    const double signal =
        light <= 0.0031308 ? 12.92 * light : 1.055 * std::pow(light, 1 / 2.4) - 0.055;
    level_of_[step] = static_cast<uint8_t>(std::lround(255 * signal));
  }
}

void ToneMapper::convert(uint8_t* rgb, size_t width) const {
  for (; width > 0; --width, rgb += 3) {
    const float red = light_of_[rgb[0]], green = light_of_[rgb[1]], blue = light_of_[rgb[2]];
    const float luminance = 0.2627f * red + 0.6780f * green + 0.0593f * blue;
    const float nits = is_hlg_ ? kHlgPeakNits * std::pow(luminance, 0.2f) : kPqPeakNits;
    float light[3];
    for (int c = 0; c < 3; ++c) {
      const float* row = &to_srgb_[3 * c];
      light[c] = std::max((row[0] * red + row[1] * green + row[2] * blue) * nits / kWhiteNits, 0.f);
    }
    // A pixel's channels are dimmed together, which keeps its hue.
    const float peak = std::max({light[0], light[1], light[2], kKnee}), excess = peak - kKnee;
    const float dimming = (kKnee + excess / (1 + excess / (1 - kKnee))) / peak;
    for (int c = 0; c < 3; ++c) rgb[c] = level_of_[std::lround(light[c] * dimming * kSteps)];
  }
}

}  // namespace gla
