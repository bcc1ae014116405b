// The folded decoder weights, read from a safetensors file.
#pragma once

#include <string_view>
#include <vector>

#include "bundle/manifest.h"

namespace gla::capi {

class Weights {
 public:
  // Throws GLA_BAD_BUNDLE unless `file` holds exactly what the kernels will read for `manifest`.
  Weights(std::string_view file, const Manifest& manifest);
  Weights(Weights&&) = default;

  const FoldedWeights& folded() const { return folded_; }

 private:
  std::vector<std::vector<char>> tensors_;  // copies, since a file need not align them
  FoldedWeights folded_{};
};

}  // namespace gla::capi
