// What a captioner asks of a fused decoder, and the one for CPUs.
#pragma once

#include <memory>
#include <string>

#include "bundle/manifest.h"

namespace gla::capi {

// A search's final beams, in one block so that a GPU returns them in one copy.
struct BeamsLayout {
  size_t slots;  // B * K
  size_t steps;
  size_t features;

  size_t bytes() const { return 4 * slots * (2 + steps * (2 + features)); }
  Beams at(void* block) const {
    float* scores = static_cast<float*>(block);
    int32_t* lengths = static_cast<int32_t*>(block) + slots;
    float* attention = scores + slots * (2 + steps);
    return {scores, lengths, lengths + slots, attention, attention + slots * steps * features};
  }
};

inline BeamsLayout beams_layout(const Shape& shape, int photos, int beam, int steps) {
  return {static_cast<size_t>(photos) * beam, static_cast<size_t>(steps),
          static_cast<size_t>(shape.features)};
}

// It serves one search at a time.
class Decoder {
 public:
  virtual ~Decoder() = default;

  virtual std::string name() const = 0;
  // All pointers are on the host. The beams are valid until the next search.
  virtual Beams search(const Photos& photos, const SearchOptions& options) = 0;
};

std::unique_ptr<Decoder> open_cpu_decoder(const Manifest& manifest, const FoldedWeights& weights,
                                          const Tokens& tokens, int threads);

}  // namespace gla::capi
