// The encoder, on the fused CPU kernels or on one of ONNX Runtime's providers.
#pragma once

#include <optional>

#include "runtime/fused_encoder.h"
#include "runtime/gpu_encoder.h"

namespace gla::capi {

class Encoder {
 public:
  // Both arguments must outlive it.
  Encoder(const Bundle& bundle, const Settings& settings);

  const std::string& name() const { return name_; }
  bool uses_tf32() const { return gpu_ && gpu_->uses_tf32(); }

  // Pixels are [count, S, S, 3].
  Encoded encode(const uint8_t* pixels, int count) const;

 private:
  void open_on_cpu();

  const Bundle& bundle_;
  const Settings& settings_;
  std::string name_;
  std::optional<FusedEncoder> fused_;  // once open, it has one of these three
  std::optional<GpuEncoder> gpu_;
  std::optional<Session> session_;
};

}  // namespace gla::capi
