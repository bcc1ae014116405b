#include "runtime/providers.h"

#include <unistd.h>

#include <cctype>
#include <cstdlib>
#include <filesystem>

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

std::string variable(const char* name) {
  const char* value = secure_getenv(name);
  return value ? value : "";
}

// As in gla/core/files.py, or empty if there is no home.
std::string cache_folder() {
  if (std::string chosen = variable("GLA_CACHE_DIR"); !chosen.empty()) return chosen;
  if (std::string shared = variable("XDG_CACHE_HOME"); !shared.empty()) return shared + "/gla";
  const std::string home = variable("HOME");
  return home.empty() ? "" : home + "/.cache/gla";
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
  if (variable("NVIDIA_TF32_OVERRIDE") != "0") {
    settings.log.write(
        GLA_LOG_WARNING,
        "the TensorRT provider rounds fp32 products to TF32, and has no option "
        "against it; set NVIDIA_TF32_OVERRIDE=0 for the precision that was verified");
  }
}

std::string make_engine_cache(const Manifest& manifest, const Settings& settings,
                              const std::string& gpu_name) {
  // The provider's own file names add the TensorRT version, but not the graph's weights.
  std::string key = manifest.files.at(manifest.gpu_encoder()).substr(0, 16) + "-" +
                    onnxruntime().version + "-" + gpu_name + "-batch" +
                    std::to_string(settings.batch_size) +
                    (variable("NVIDIA_TF32_OVERRIDE") == "0" ? "" : "-tf32");
  for (char& letter : key) {
    if (!std::isalnum(static_cast<unsigned char>(letter)) && letter != '.') letter = '-';
  }
  const std::string root = cache_folder(), folder = root + "/onnxruntime-engines/" + key;
  if (!root.empty()) {
    std::error_code error;
    std::filesystem::create_directories(folder, error);
    // A read-only cache that is already filled still serves.
    if (!error && (!access(folder.c_str(), W_OK) || !std::filesystem::is_empty(folder, error))) {
      return folder;
    }
  }
  settings.log.write(GLA_LOG_WARNING,
                     "the TensorRT engine cannot be cached, so every open will build it; set "
                     "GLA_CACHE_DIR to a writable folder");
  return "";
}

bool remove_engines(const std::string& cache) {
  std::error_code error;
  bool removed = false;
  for (const auto& entry : std::filesystem::directory_iterator(cache, error)) {
    removed |= std::filesystem::remove(entry.path(), error);
  }
  return removed;
}

}  // namespace gla::capi
