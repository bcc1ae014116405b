// The encoder, on the fused CPU kernels or on one of ONNX Runtime's providers.
#pragma once

#include <optional>

#include "runtime/fused_encoder.h"

namespace gla::capi {

class Encoder {
 public:
  // Both arguments must outlive it.
  Encoder(const Bundle& bundle, const Settings& settings);

  const std::string& name() const { return name_; }

  // Pixels are [count, S, S, 3].
  Encoded encode(const uint8_t* pixels, int count) const;

 private:
  void open_on_cpu();
  void open_on_gpu();
  void open_tensorrt(const std::string& gpu_name);
  void open(gla_encoder provider, const std::string& engine_cache = "");

  const Bundle& bundle_;
  const Settings& settings_;
  std::string name_;
  std::optional<FusedEncoder> fused_;  // once open, it has one of these two
  std::optional<Session> session_;
};

}  // namespace gla::capi
