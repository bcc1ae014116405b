// The encoder on ONNX Runtime.
#pragma once

#include "bundle/bundle.h"
#include "options.h"
#include "runtime/encoded.h"
#include "runtime/onnxruntime.h"

namespace gla::capi {

class Encoder {
 public:
  // Both arguments must outlive it.
  Encoder(const Bundle& bundle, const Settings& settings);

  const char* name() const { return name_; }

  // Pixels are [count, S, S, 3].
  Encoded encode(const uint8_t* pixels, int count) const;

 private:
  using Dimensions = std::vector<int64_t>;

  void open_on_gpu();
  void open_tensorrt(const std::string& gpu_name);
  void open(gla_encoder provider, const std::string& engine_cache = "");
  void check_graph() const;
  Dimensions dimensions_of(const OrtTensorTypeAndShapeInfo* tensor) const;
  Owned<OrtTensorTypeAndShapeInfo> type_of(const OrtValue* value) const;
  void check_tensor(const OrtTensorTypeAndShapeInfo* found, const std::string& name,
                    ONNXTensorElementDataType type, const Dimensions& expected) const;
  template <typename T>
  std::vector<T> copy(OrtValue* value, const char* name, ONNXTensorElementDataType type,
                      const Dimensions& expected) const;

  const OnnxRuntime& ort_;
  const Bundle& bundle_;
  const Settings& settings_;
  const std::string graph_;
  const char* name_ = nullptr;
  Owned<OrtSession> session_;
};

}  // namespace gla::capi
