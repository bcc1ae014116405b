// Opening a bundle, which is refused unless every file is as it was exported.
#pragma once

#include <string>

#include "bundle/manifest.h"
#include "bundle/weights.h"

namespace gla::capi {

struct Bundle {
  std::string folder;
  Manifest manifest;
  Vocabulary vocabulary;

  std::string path(const std::string& name) const { return folder + "/" + name; }
};

// Both throw GLA_BAD_BUNDLE, with the file at fault.
Bundle open_bundle(const std::string& folder);
Weights read_weights(const Bundle& bundle);

}  // namespace gla::capi
