// Opening a bundle, which is refused unless every file is as it was exported.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "bundle/manifest.h"
#include "bundle/probe.h"
#include "bundle/weights.h"

namespace gla::capi {

struct Bundle {
  std::string folder;
  Manifest manifest;
  Vocabulary vocabulary;
  std::vector<int64_t> stamp;  // of the folder and its files, from before any was read

  std::string path(const std::string& name) const { return folder + "/" + name; }
};

// These throw GLA_BAD_BUNDLE, with the file at fault.
Bundle open_bundle(const std::string& folder);
Weights read_weights(const Bundle& bundle);
Probe read_probe(const Bundle& bundle);
// Call it after loading files by their paths: it proves that those were the ones hashed.
void check_unchanged(const Bundle& bundle);

}  // namespace gla::capi
