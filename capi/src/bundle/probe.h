// A few photos and the right rows for them, which a GPU's encoder must reproduce. docs/bundle.md
// has the rule, and gla/bundle/probe.py is its twin.
#pragma once

#include <string_view>
#include <vector>

#include "bundle/manifest.h"

namespace gla::capi {

struct Probe {
  int photos;                   // P
  std::vector<uint8_t> pixels;  // [P, S, S, 3]
  std::vector<float> features;  // [P, F, D]
  std::vector<uint8_t> mask;    // [P, F]
};

// Throws GLA_BAD_BUNDLE unless `file` holds a probe for `manifest`.
Probe parse_probe(std::string_view file, const Manifest& manifest);

// What is wrong with an encoder's outputs for the probe's pixels, or "". Of each photo's rows, the
// first is the scene's and the next `objects` have boxes.
std::string fault_in(const Photos& found, const Probe& probe, const Shape& shape, int objects,
                     const std::string& precision);

}  // namespace gla::capi
