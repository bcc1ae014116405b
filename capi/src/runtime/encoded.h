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

  // Empty unless the manifest has confidence weights.
  int keyword_slots = 0;          // k
  std::vector<int64_t> keywords;  // [B, k] labels, best first, and then -1
  std::vector<float> support;  // [B, V] over 0 for a word whose thing is seen, under 0 if it is not
};

}  // namespace gla::capi
