// The encoder on ONNX Runtime's TensorRT or CUDA provider, which must pass the bundle's probe.
#pragma once

#include <optional>

#include "bundle/bundle.h"
#include "runtime/session.h"

namespace gla::capi {

class GpuEncoder {
 public:
  // Both arguments must outlive it. Throws GLA_UNAVAILABLE if no provider that the settings allow
  // starts and passes.
  GpuEncoder(const Bundle& bundle, const Settings& settings);

  std::string name() const { return on_tensorrt_ ? "onnxruntime-tensorrt" : "onnxruntime-cuda"; }
  bool uses_tf32() const;

  // Pixels are [count, S, S, 3].
  Encoded encode(const uint8_t* pixels, int count) const;

 private:
  void open_tensorrt(const std::string& gpu_name, const Probe& probe);
  void open(gla_encoder provider, const Probe& probe, const std::string& engine_cache = "");
  std::string run_probe(const Probe& probe, int batch, bool after_negatives) const;

  const Bundle& bundle_;
  const Settings& settings_;
  bool on_tensorrt_ = false;
  std::optional<Session> session_;
};

}  // namespace gla::capi
