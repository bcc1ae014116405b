// One of an encoder's graphs on ONNX Runtime.
#pragma once

#include <functional>
#include <vector>

#include "bundle/manifest.h"
#include "options.h"
#include "runtime/encoded.h"
#include "runtime/onnxruntime.h"

namespace gla::capi {

class Session {
 public:
  using Dimensions = std::vector<int64_t>;
  struct Input {
    std::string name;
    const void* data;
    bool is_float;  // or else bytes
    Dimensions dimensions;
  };

  // `add_gpu_providers` is empty for the CPU. The manifest and the settings must outlive it.
  Session(std::string graph, const Manifest& manifest, const Settings& settings,
          const std::function<void(OrtSessionOptions*)>& add_gpu_providers = {});
  ~Session();

  // Throw unless the graph declares them as the manifest implies, for any batch.
  void check_pixels() const;
  void check_outputs() const;

  Input pixels(const uint8_t* data, int count) const;
  // Each output is a matrix of floats, whose dimensions are checked.
  std::vector<std::vector<float>> run_for_matrices(const Input& input,
                                                   const std::vector<Input>& outputs) const;
  // The first input is the pixels. The results are added to the end of `encoded`.
  void encode(const std::vector<Input>& inputs, Encoded& encoded) const;

 private:
  std::vector<Owned<OrtValue>> run(const std::vector<Input>& inputs,
                                   const std::vector<const char*>& outputs) const;
  void check_declared(bool is_input, const std::string& name, ONNXTensorElementDataType type,
                      const Dimensions& expected) const;
  Dimensions dimensions_of(const OrtTensorTypeAndShapeInfo* tensor) const;
  Owned<OrtTensorTypeAndShapeInfo> type_of(const OrtValue* value) const;
  void check_tensor(const OrtTensorTypeAndShapeInfo* found, const std::string& name,
                    ONNXTensorElementDataType type, const Dimensions& expected) const;
  template <typename T>
  void append(OrtValue* value, const std::string& name, ONNXTensorElementDataType type,
              const Dimensions& expected, std::vector<T>& values) const;

  std::shared_ptr<void> relax_if_on_gpu() const;

  const OnnxRuntime& ort_;
  const bool on_gpu_;
  const std::string graph_;
  const Manifest& manifest_;
  Owned<OrtSession> session_;
};

}  // namespace gla::capi
