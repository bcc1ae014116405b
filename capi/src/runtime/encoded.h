// The encoder's outputs for a batch.
#pragma once

#include <cstdint>
#include <vector>

namespace gla::capi {

struct Encoded {
  std::vector<float> features;  // [B, F, D]
  std::vector<uint8_t> mask;    // [B, F]
  std::vector<float> boxes;     // [B, F - 1, 4] left, top, right and bottom, as fractions
  std::vector<int64_t> labels;  // [B, F - 1]
  std::vector<float> scores;    // [B, F - 1]
};

}  // namespace gla::capi
