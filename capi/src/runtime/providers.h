// ONNX Runtime's GPU providers. Each call throws GLA_UNAVAILABLE if its provider cannot start.
#pragma once

#include "bundle/manifest.h"
#include "options.h"
#include "runtime/onnxruntime.h"

namespace gla::capi {

void add_cuda_provider(OrtSessionOptions* session, const Settings& settings);

// `cache` is a folder for the engine, or empty.
void add_tensorrt_provider(OrtSessionOptions* session, const Manifest& manifest,
                           const Settings& settings, const std::string& cache);

// Throws unless this ONNX Runtime has the provider, so that nothing is prepared in vain.
void require_tensorrt_provider();

// The provider has no option for this. NVIDIA's variable is left to the program, since it changes
// every library in the process.
bool tensorrt_uses_tf32();

}  // namespace gla::capi
