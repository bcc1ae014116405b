// The folder that keeps one encoder's TensorRT engines between opens.
#pragma once

#include <filesystem>

#include "bundle/manifest.h"
#include "options.h"

namespace gla::capi {

// The provider saves an engine as soon as it is built. So it gets a scratch folder of links to the
// cached files, and what it adds there is cached only by keep().
class EngineCache {
 public:
  // Warns if no engine can be cached.
  EngineCache(const Manifest& manifest, const Settings& settings, const std::string& gpu_name);
  EngineCache(const EngineCache&) = delete;
  ~EngineCache();

  // For the provider. Empty if there is none.
  std::string folder() const { return scratch_.empty() ? cache_ : scratch_; }

  void keep() const;
  // Removes the engines, cached or new. Returns whether one was cached.
  bool clear() const;

 private:
  std::filesystem::path cache_, scratch_;  // a read-only cache has no scratch folder
};

}  // namespace gla::capi
