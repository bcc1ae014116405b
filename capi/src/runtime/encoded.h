// The encoder's outputs for a batch.
#pragma once

#include <cstdint>
#include <vector>

namespace gla::capi {

struct Encoded {
  int objects = 0;              // n: rows 1 to n have a box, and any after them have none
  std::vector<float> features;  // [B, F, D]
  std::vector<uint8_t> mask;    // [B, F]
  std::vector<float> boxes;     // [B, n, 4] left, top, right and bottom, as fractions
  std::vector<int64_t> labels;  // [B, n]
  std::vector<float> scores;    // [B, n]
};

}  // namespace gla::capi
