#include "runtime/encoder.h"

#include <algorithm>

#include "failure.h"
#include "runtime/gpu.h"
#include "runtime/providers.h"

namespace gla::capi {
namespace {

constexpr const char* kInput = "pixels";
constexpr const char* kOutputs[] = {"features", "mask", "boxes", "labels", "scores"};
constexpr int64_t kAnyBatch = -1;

std::string describe(ONNXTensorElementDataType type, const std::vector<int64_t>& dimensions) {
  std::string text;
  for (int64_t size : dimensions) {
    text += (text.empty() ? "" : ", ") + (size == kAnyBatch ? "B" : std::to_string(size));
  }
  return "[" + text + "] of ONNX type " + std::to_string(type);
}

void forward_log(void* log, OrtLoggingLevel, const char*, const char*, const char*,
                 const char* message) {
  try {
    static_cast<const Log*>(log)->write(GLA_LOG_WARNING, std::string("ONNX Runtime: ") + message);
  } catch (const std::bad_alloc&) {
  }
}

}  // namespace

Encoder::Encoder(const Bundle& bundle, const Settings& settings)
    : ort_(onnxruntime()),
      bundle_(bundle),
      settings_(settings),
      graph_(bundle.path(settings.encoder == GLA_ENCODER_CPU ? kEncoderFile
                                                             : bundle.manifest.gpu_encoder())),
      session_(nullptr, ort_.api->ReleaseSession) {
  if (settings.encoder == GLA_ENCODER_CPU) {
    open(GLA_ENCODER_CPU);
  } else {
    open_on_gpu();
  }
  check_graph();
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
  const OrtApi& api = *ort_.api;
  const bool on_gpu = provider != GLA_ENCODER_CPU;
  OrtSessionOptions* options = nullptr;
  ort_.check(api.CreateSessionOptions(&options));
  const Owned<OrtSessionOptions> owner(options, api.ReleaseSessionOptions);
  ort_.check(api.SetIntraOpNumThreads(options, settings_.threads));
  // Its idle threads would otherwise spin on the cores that the fused decoder needs next.
  ort_.check(api.AddSessionConfigEntry(options, "session.force_spinning_stop", "1"));
  // Errors arrive as statuses. On a GPU, a warning may say that part of the graph was left out.
  ort_.check(api.SetUserLoggingFunction(options, forward_log, const_cast<Log*>(&settings_.log)));
  ort_.check(api.SetSessionLogSeverityLevel(
      options, on_gpu ? ORT_LOGGING_LEVEL_WARNING : ORT_LOGGING_LEVEL_FATAL));

  if (provider == GLA_ENCODER_TENSORRT) {
    add_tensorrt_provider(options, bundle_.manifest, settings_, engine_cache);
  }
  // Behind TensorRT it takes whatever that leaves, which would otherwise go to the CPU.
  if (on_gpu) add_cuda_provider(options, settings_);

  OrtSession* session = nullptr;
  ort_.check(api.CreateSession(ort_.environment, graph_.c_str(), options, &session),
             on_gpu ? GLA_UNAVAILABLE : GLA_BAD_BUNDLE,
             graph_ + ": ONNX Runtime " + ort_.version + " cannot load it");
  session_.reset(session);
  name_ = !on_gpu                        ? "onnxruntime-cpu"
          : provider == GLA_ENCODER_CUDA ? "onnxruntime-cuda"
                                         : "onnxruntime-tensorrt";
}

// The input, and the features' size. All outputs are checked again as each batch gives them.
void Encoder::check_graph() const {
  const OrtApi& api = *ort_.api;
  OrtAllocator* allocator = nullptr;
  ort_.check(api.GetAllocatorWithDefaultOptions(&allocator));
  const auto check = [&](auto count_of, auto name_of, auto info_of, const std::string& wanted,
                         ONNXTensorElementDataType type, const Dimensions& expected) {
    size_t count = 0;
    ort_.check(count_of(session_.get(), &count));
    for (size_t index = 0; index < count; ++index) {
      char* name = nullptr;
      ort_.check(name_of(session_.get(), index, allocator, &name));
      const bool is_wanted = wanted == name;
      allocator->Free(allocator, name);
      if (!is_wanted) continue;
      OrtTypeInfo* info = nullptr;
      ort_.check(info_of(session_.get(), index, &info));
      const Owned<OrtTypeInfo> owner(info, api.ReleaseTypeInfo);
      const OrtTensorTypeAndShapeInfo* tensor = nullptr;
      ort_.check(api.CastTypeInfoToTensorInfo(info, &tensor));
      if (tensor) return check_tensor(tensor, wanted, type, expected);
    }
    throw Failure(GLA_BAD_BUNDLE, graph_ + ": it has no tensor named " + wanted);
  };
  const int side = bundle_.manifest.image_size;
  const Shape& shape = bundle_.manifest.shape;
  check(api.SessionGetInputCount, api.SessionGetInputName, api.SessionGetInputTypeInfo, kInput,
        ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8, {kAnyBatch, side, side, 3});
  check(api.SessionGetOutputCount, api.SessionGetOutputName, api.SessionGetOutputTypeInfo,
        kOutputs[0], ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT,
        {kAnyBatch, shape.features, shape.feature_width});
}

Encoder::Dimensions Encoder::dimensions_of(const OrtTensorTypeAndShapeInfo* tensor) const {
  size_t rank = 0;
  ort_.check(ort_.api->GetDimensionsCount(tensor, &rank));
  Dimensions dimensions(rank);
  if (rank) ort_.check(ort_.api->GetDimensions(tensor, dimensions.data(), rank));
  return dimensions;
}

Owned<OrtTensorTypeAndShapeInfo> Encoder::type_of(const OrtValue* value) const {
  OrtTensorTypeAndShapeInfo* info = nullptr;
  ort_.check(ort_.api->GetTensorTypeAndShape(value, &info));
  return {info, ort_.api->ReleaseTensorTypeAndShapeInfo};
}

void Encoder::check_tensor(const OrtTensorTypeAndShapeInfo* found, const std::string& name,
                           ONNXTensorElementDataType type, const Dimensions& expected) const {
  ONNXTensorElementDataType found_type;
  ort_.check(ort_.api->GetTensorElementType(found, &found_type));
  const Dimensions dimensions = dimensions_of(found);
  if (found_type != type || dimensions != expected) {
    throw Failure(GLA_BAD_BUNDLE, graph_ + ": " + name + " is " + describe(found_type, dimensions) +
                                      ", but the manifest implies " + describe(type, expected));
  }
}

template <typename T>
std::vector<T> Encoder::copy(OrtValue* value, const char* name, ONNXTensorElementDataType type,
                             const Dimensions& expected) const {
  check_tensor(type_of(value).get(), name, type, expected);
  size_t count = 1;
  for (int64_t size : expected) count *= size;
  void* data = nullptr;
  ort_.check(ort_.api->GetTensorMutableData(value, &data));
  return {static_cast<T*>(data), static_cast<T*>(data) + count};
}

Encoded Encoder::encode(const uint8_t* pixels, int count) const {
  const OrtApi& api = *ort_.api;
  const int64_t side = bundle_.manifest.image_size, dimensions[] = {count, side, side, 3};
  OrtMemoryInfo* memory = nullptr;
  ort_.check(api.CreateCpuMemoryInfo(OrtArenaAllocator, OrtMemTypeDefault, &memory));
  const Owned<OrtMemoryInfo> memory_owner(memory, api.ReleaseMemoryInfo);
  OrtValue* input = nullptr;
  ort_.check(api.CreateTensorWithDataAsOrtValue(memory, const_cast<uint8_t*>(pixels),
                                                count * side * side * 3, dimensions, 4,
                                                ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8, &input));
  const Owned<OrtValue> input_owner(input, api.ReleaseValue);

  OrtValue* outputs[std::size(kOutputs)] = {};
  std::vector<Owned<OrtValue>> output_owners;
  output_owners.reserve(std::size(outputs));
  OrtStatus* status =
      api.Run(session_.get(), nullptr, &kInput, &input, 1, kOutputs, std::size(outputs), outputs);
  for (OrtValue* output : outputs) output_owners.emplace_back(output, api.ReleaseValue);
  ort_.check(status, GLA_RUNTIME_ERROR,
             "the encoder failed at a batch of " + std::to_string(count));

  const Shape& shape = bundle_.manifest.shape;
  const Dimensions of_scores = dimensions_of(type_of(outputs[4]).get());
  const int64_t objects =
      std::clamp<int64_t>(of_scores.size() == 2 ? of_scores[1] : 0, 0, shape.features - 1);
  constexpr auto kFloat = ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
  Encoded encoded;
  encoded.objects = static_cast<int>(objects);
  encoded.features =
      copy<float>(outputs[0], kOutputs[0], kFloat, {count, shape.features, shape.feature_width});
  encoded.mask = copy<uint8_t>(outputs[1], kOutputs[1], ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL,
                               {count, shape.features});
  encoded.boxes = copy<float>(outputs[2], kOutputs[2], kFloat, {count, objects, 4});
  encoded.labels =
      copy<int64_t>(outputs[3], kOutputs[3], ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64, {count, objects});
  encoded.scores = copy<float>(outputs[4], kOutputs[4], kFloat, {count, objects});
  return encoded;
}

}  // namespace gla::capi
