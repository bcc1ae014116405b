#include "bundle/probe.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <sstream>
#include <tuple>

#include "bundle/safetensors.h"
#include "failure.h"

namespace gla::capi {
namespace {

constexpr int kMostProbePhotos = 256;

// A row's error over its length.
double row_limit(const std::string& precision) {
  return precision == "fp32" ? 1e-3 : precision == "fp16" ? 5e-2 : 0.4;
}

template <typename T>
std::vector<T> values_of(std::string_view bytes) {
  std::vector<T> values(bytes.size() / sizeof(T));
  std::memcpy(values.data(), bytes.data(), bytes.size());
  return values;
}

bool is_near(const float* found, const float* expected, size_t width, double limit) {
  double squared_error = 0, squared_length = 0;
  for (size_t i = 0; i < width; ++i) {
    squared_error += std::pow(double{found[i]} - expected[i], 2);
    squared_length += std::pow(double{expected[i]}, 2);
  }
  return squared_error <= limit * limit * squared_length;
}

// Among each photo's rows from `first` to before `end`: how many of the probe's unmasked rows are
// near an unmasked one of `found`, and how many there are.
std::pair<int, int> count_matches(const Photos& found, const Probe& probe, const Shape& shape,
                                  int first, int end, double limit) {
  const size_t width = shape.feature_width;
  int matches = 0, expected = 0;
  for (size_t start = 0; start < probe.mask.size(); start += shape.features) {
    for (size_t row = start + first; row < start + end; ++row) {
      if (!probe.mask[row]) continue;
      bool has_match = false;
      for (size_t other = start + first; other < start + end && !has_match; ++other) {
        has_match = found.mask[other] && is_near(found.features + other * width,
                                                 &probe.features[row * width], width, limit);
      }
      ++expected;
      matches += has_match;
    }
  }
  return {matches, expected};
}

}  // namespace

Probe parse_probe(std::string_view file, const Manifest& manifest) {
  const Safetensors tensors(file);
  const Safetensors::Dimensions of_mask = tensors.shape_of("mask");
  const int64_t photos = of_mask.empty() ? 0 : of_mask[0];
  require_range("the number of photos", photos, 1, kMostProbePhotos, GLA_BAD_BUNDLE);
  const int side = manifest.image_size;
  const Shape& shape = manifest.shape;
  return {static_cast<int>(photos),
          values_of<uint8_t>(tensors.find("pixels", "U8", {photos, side, side, 3})),
          values_of<float>(
              tensors.find("features", "F32", {photos, shape.features, shape.feature_width})),
          values_of<uint8_t>(tensors.find("mask", "BOOL", {photos, shape.features}))};
}

std::string fault_in(const Photos& found, const Probe& probe, const Shape& shape, int objects,
                     const std::string& precision) {
  const auto is_finite = [](float value) { return std::isfinite(value); };
  if (!std::all_of(found.features, found.features + probe.features.size(), is_finite)) {
    return "its features hold NaN or infinity";
  }
  const double limit = row_limit(precision);
  for (const auto& [kind, first, end] : {std::tuple{"scene", 0, 1},
                                         {"object", 1, 1 + objects},
                                         {"other", 1 + objects, shape.features}}) {
    const auto [matches, expected] = count_matches(found, probe, shape, first, end, limit);
    // A near-tie in a top-k, in NMS or at a threshold may reorder, swap or mask all but the scene.
    if (matches < (first == 0 ? expected : expected / 2)) {
      std::ostringstream fault;
      fault << "only " << matches << " of " << expected << " " << kind << " rows are within "
            << 100 * limit << "%";
      return fault.str();
    }
  }
  return "";
}

}  // namespace gla::capi
