// ONNX Runtime, loaded at run time. Linking it would tie libgla to one release, since its entry
// point is versioned, and to either its CPU or its GPU build.
#pragma once

#include <onnxruntime_c_api.h>

#include <memory>
#include <string>

#include "gla.h"

namespace gla::capi {

struct OnnxRuntime {
  const OrtApi* api;
  OrtEnv* environment;
  std::string version;
  std::string path;

  // Throws `otherwise`, or GLA_OUT_OF_MEMORY, with `context` in front of ONNX Runtime's message,
  // and behind it the last warnings and errors that this thread logged since the check before.
  void check(OrtStatus* status, gla_status otherwise = GLA_RUNTIME_ERROR,
             const std::string& context = "ONNX Runtime failed") const;
};

// Loaded by the first call that succeeds, and kept. Throws GLA_UNAVAILABLE.
const OnnxRuntime& onnxruntime();

template <typename Object>
using Owned = std::unique_ptr<Object, void (*)(Object*)>;

}  // namespace gla::capi
