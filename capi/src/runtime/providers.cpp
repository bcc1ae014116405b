#include "runtime/providers.h"

#include <cstdlib>

#include "failure.h"

namespace gla::capi {
namespace {

struct ProviderOptions {
  std::vector<const char*> keys, values;

  void set(const char* key, const char* value) {
    keys.push_back(key);
    values.push_back(value);
  }
};

void check_provider(OrtStatus* status, const std::string& provider) {
  const OnnxRuntime& ort = onnxruntime();
  // Its TensorRT provider links libnvinfer.so.10, though pip would install TensorRT 11.
  const std::string needs = provider == "CUDA" ? "CUDA and cuDNN" : "CUDA, cuDNN and TensorRT 10";
  ort.check(status, GLA_UNAVAILABLE,
            ort.path + " cannot start its " + provider +
                " provider (GLA_ONNXRUNTIME must name a GPU build, with " + needs +
                " on the library path)");
}

Owned<OrtTensorRTProviderOptionsV2> new_tensorrt_options() {
  const OrtApi& api = *onnxruntime().api;
  OrtTensorRTProviderOptionsV2* made = nullptr;
  check_provider(api.CreateTensorRTProviderOptions(&made), "TensorRT");
  return {made, api.ReleaseTensorRTProviderOptions};
}

}  // namespace

void add_cuda_provider(OrtSessionOptions* session, const Settings& settings) {
  const OrtApi& api = *onnxruntime().api;
  OrtCUDAProviderOptionsV2* made = nullptr;
  check_provider(api.CreateCUDAProviderOptions(&made), "CUDA");
  const Owned<OrtCUDAProviderOptionsV2> owner(made, api.ReleaseCUDAProviderOptions);
  const std::string index = std::to_string(settings.gpu_index);
  ProviderOptions options;
  options.set("device_id", index.c_str());
  options.set("use_tf32", "0");
  // The default search is slow, and is done again for each new batch size.
  options.set("cudnn_conv_algo_search", "HEURISTIC");
  check_provider(api.UpdateCUDAProviderOptions(made, options.keys.data(), options.values.data(),
                                               options.keys.size()),
                 "CUDA");
  check_provider(api.SessionOptionsAppendExecutionProvider_CUDA_V2(session, made), "CUDA");
}

void require_tensorrt_provider() { new_tensorrt_options(); }

void add_tensorrt_provider(OrtSessionOptions* session, const Manifest& manifest,
                           const Settings& settings, const std::string& cache) {
  const OrtApi& api = *onnxruntime().api;
  const auto owner = new_tensorrt_options();
  OrtTensorRTProviderOptionsV2* made = owner.get();
  const std::string index = std::to_string(settings.gpu_index);
  const std::string side = "x" + std::to_string(manifest.image_size), photo = side + side + "x3";
  const std::string smallest = "pixels:1" + photo;
  const std::string largest = "pixels:" + std::to_string(settings.batch_size) + photo;

  // With no precision flag the network is strongly typed, so the graph decides, as in Python.
  // With the batch's range stated, the engine is built once, at open.
  ProviderOptions options;
  options.set("device_id", index.c_str());
  options.set("trt_profile_min_shapes", smallest.c_str());
  options.set("trt_profile_opt_shapes", largest.c_str());
  options.set("trt_profile_max_shapes", largest.c_str());
  if (!cache.empty()) {
    options.set("trt_engine_cache_enable", "1");
    options.set("trt_engine_cache_path", cache.c_str());
  }
  check_provider(api.UpdateTensorRTProviderOptions(made, options.keys.data(), options.values.data(),
                                                   options.keys.size()),
                 "TensorRT");
  check_provider(api.SessionOptionsAppendExecutionProvider_TensorRT_V2(session, made), "TensorRT");
  // TensorRT gets the graph as written. ONNX Runtime's rewrites would change int8 biases or
  // weights.
  onnxruntime().check(api.SetSessionGraphOptimizationLevel(session, ORT_DISABLE_ALL));
}

bool tensorrt_uses_tf32() {
  const char* setting = std::getenv("NVIDIA_TF32_OVERRIDE");
  return !setting || std::string(setting) != "0";
}

}  // namespace gla::capi
