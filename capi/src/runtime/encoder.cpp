#include "runtime/encoder.h"

namespace gla::capi {

Encoder::Encoder(const Bundle& bundle, const Settings& settings)
    : bundle_(bundle), settings_(settings) {
  onnxruntime();  // its absence explains any other failure
  if (settings.encodes_on_cpu()) {
    open_on_cpu();
  } else {
    name_ = gpu_.emplace(bundle, settings).name();
  }
}

void Encoder::open_on_cpu() {
  // Where the kernels are plain C++, as on Arm, ONNX Runtime has dot-product instructions.
  const bool is_vectorised = cpu::supported_isas().front() != &cpu::kPortable;
  if (settings_.encoder == GLA_ENCODER_CPU && bundle_.manifest.is_fused() && is_vectorised) {
    name_ = fused_.emplace(bundle_, settings_).name();
    return;
  }
  session_.emplace(bundle_.path(kEncoderFile), bundle_.manifest, settings_);
  session_->check_pixels();
  session_->check_outputs();
  name_ = "onnxruntime-cpu";
}

Encoded Encoder::encode(const uint8_t* pixels, int count) const {
  if (gpu_) return gpu_->encode(pixels, count);
  if (fused_) return fused_->encode(pixels, count);
  Encoded encoded;
  session_->encode({session_->pixels(pixels, count)}, encoded);
  return encoded;
}

}  // namespace gla::capi
