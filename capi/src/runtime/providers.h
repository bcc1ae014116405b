// ONNX Runtime's GPU providers. Each call throws GLA_UNAVAILABLE if its provider cannot start.
#pragma once

#include "bundle/bundle.h"
#include "options.h"
#include "runtime/onnxruntime.h"

namespace gla::capi {

void add_cuda_provider(OrtSessionOptions* session, const Settings& settings);

// `cache` is a folder for the engine, or empty.
void add_tensorrt_provider(OrtSessionOptions* session, const Manifest& manifest,
                           const Settings& settings, const std::string& cache);

// Throws unless this ONNX Runtime has the provider, so that nothing is prepared in vain.
void require_tensorrt_provider();

// Makes the folder for this engine. If it cannot, it warns and returns "".
std::string make_engine_cache(const Manifest& manifest, const Settings& settings,
                              const std::string& gpu_name);

// Whether there was an engine to remove.
bool remove_engines(const std::string& cache);

}  // namespace gla::capi
