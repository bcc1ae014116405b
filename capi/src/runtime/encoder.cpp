#include "runtime/encoder.h"

#include <algorithm>

#include "failure.h"
#include "runtime/gpu.h"
#include "runtime/providers.h"

namespace gla::capi {

Encoder::Encoder(const Bundle& bundle, const Settings& settings)
    : bundle_(bundle), settings_(settings) {
  onnxruntime();  // its absence explains any other failure
  settings.encodes_on_cpu() ? open_on_cpu() : open_on_gpu();
  if (session_) session_->check_pixels(), session_->check_features();
}

void Encoder::open_on_cpu() {
  // Where the kernels are plain C++, as on Arm, ONNX Runtime has dot-product instructions.
  const bool is_vectorised = cpu::supported_isas().front() != &cpu::kPortable;
  if (settings_.encoder == GLA_ENCODER_CPU && bundle_.manifest.is_fused() && is_vectorised) {
    name_ = fused_.emplace(bundle_, settings_).name();
    return;
  }
  session_.emplace(bundle_.path(kEncoderFile), bundle_.manifest, settings_);
  name_ = "onnxruntime-cpu";
}

void Encoder::open_on_gpu() {
  // Asked first, since a provider's own errors do not say that the driver is missing.
  const std::string gpu = gpu_name(settings_.gpu_index);
  if (settings_.encoder == GLA_ENCODER_CUDA) return open(GLA_ENCODER_CUDA);
  try {
    open_tensorrt(gpu);
  } catch (const Failure& failure) {
    if (settings_.encoder == GLA_ENCODER_TENSORRT || failure.status() != GLA_UNAVAILABLE) throw;
    open(GLA_ENCODER_CUDA);
    settings_.log.write(GLA_LOG_WARNING,
                        std::string("encoding on the CUDA provider, because ") + failure.what());
  }
}

void Encoder::open_tensorrt(const std::string& gpu_name) {
  require_tensorrt_provider();
  const std::string cache = make_engine_cache(bundle_.manifest, settings_, gpu_name);
  try {
    open(GLA_ENCODER_TENSORRT, cache);
  } catch (const Failure& failure) {
    const bool blames_engine = std::string(failure.what()).find("deserialize") != std::string::npos;
    if (!blames_engine || !remove_engines(cache)) throw;
    settings_.log.write(GLA_LOG_WARNING,
                        std::string("building the engine again, because ") + failure.what());
    open(GLA_ENCODER_TENSORRT, cache);
  }
}

void Encoder::open(gla_encoder provider, const std::string& engine_cache) {
  const Manifest& manifest = bundle_.manifest;
  const bool on_tensorrt = provider == GLA_ENCODER_TENSORRT;
  session_.emplace(bundle_.path(manifest.gpu_encoder()), manifest, settings_,
                   [&](OrtSessionOptions* options) {
                     if (on_tensorrt)
                       add_tensorrt_provider(options, manifest, settings_, engine_cache);
                     // Behind TensorRT it takes what that leaves, which would otherwise go to the
                     // CPU.
                     add_cuda_provider(options, settings_);
                   });
  name_ = on_tensorrt ? "onnxruntime-tensorrt" : "onnxruntime-cuda";
}

Encoded Encoder::encode(const uint8_t* pixels, int count) const {
  if (fused_) return fused_->encode(pixels, count);
  Encoded encoded;
  session_->encode({session_->pixels(pixels, count)}, encoded);
  return encoded;
}

}  // namespace gla::capi
