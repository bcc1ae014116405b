#include "runtime/session.h"

#include <algorithm>
#include <numeric>

#include "failure.h"
#include "runtime/gpu.h"

namespace gla::capi {
namespace {

constexpr int64_t kAnyBatch = -1;
constexpr auto kFloat = ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
constexpr auto kByte = ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8;

size_t element_count(const Session::Dimensions& dimensions) {
  return std::accumulate(dimensions.begin(), dimensions.end(), size_t{1}, std::multiplies<>());
}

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

Session::Session(std::string graph, const Manifest& manifest, const Settings& settings,
                 const std::function<void(OrtSessionOptions*)>& add_gpu_providers)
    : ort_(onnxruntime()),
      on_gpu_(add_gpu_providers),
      graph_(std::move(graph)),
      manifest_(manifest),
      session_(nullptr, ort_.api->ReleaseSession) {
  const OrtApi& api = *ort_.api;
  const auto relaxed = relax_if_on_gpu();
  OrtSessionOptions* options = nullptr;
  ort_.check(api.CreateSessionOptions(&options));
  const Owned<OrtSessionOptions> owner(options, api.ReleaseSessionOptions);
  ort_.check(api.SetIntraOpNumThreads(options, settings.threads));
  // Its idle threads would otherwise spin on the cores that the fused decoder needs next.
  ort_.check(api.AddSessionConfigEntry(options, "session.force_spinning_stop", "1"));
  // Errors arrive as statuses. On a GPU, a warning may say that part of the graph was left out.
  ort_.check(api.SetUserLoggingFunction(options, forward_log, const_cast<Log*>(&settings.log)));
  ort_.check(api.SetSessionLogSeverityLevel(
      options, on_gpu_ ? ORT_LOGGING_LEVEL_WARNING : ORT_LOGGING_LEVEL_FATAL));
  if (on_gpu_) {
    // It would otherwise round an int8 graph's biases to int32, in fp16, which can overflow.
    ort_.check(api.AddSessionConfigEntry(options, "session.disable_quant_qdq", "1"));
    add_gpu_providers(options);
  }

  OrtSession* session = nullptr;
  ort_.check(api.CreateSession(ort_.environment, graph_.c_str(), options, &session),
             on_gpu_ ? GLA_UNAVAILABLE : GLA_BAD_BUNDLE,
             graph_ + ": ONNX Runtime " + ort_.version + " cannot load it");
  session_.reset(session);
}

Session::~Session() {
  try {
    const auto relaxed = relax_if_on_gpu();
    session_.reset();
  } catch (...) {  // the driver is shutting down, so nothing is being captured
  }
}

std::shared_ptr<void> Session::relax_if_on_gpu() const {
  return on_gpu_ ? relax_capture_mode() : nullptr;
}

void Session::check_pixels() const {
  const int side = manifest_.image_size;
  check_declared(true, "pixels", kByte, {kAnyBatch, side, side, 3});
}

void Session::check_outputs() const {
  const Shape& shape = manifest_.shape;
  check_declared(false, "features", kFloat, {kAnyBatch, shape.features, shape.feature_width});
  if (manifest_.confidence) check_declared(false, "support", kFloat, {kAnyBatch, shape.words});
}

void Session::check_declared(bool is_input, const std::string& name, ONNXTensorElementDataType type,
                             const Dimensions& expected) const {
  const OrtApi& api = *ort_.api;
  const auto count_of = is_input ? api.SessionGetInputCount : api.SessionGetOutputCount;
  const auto name_of = is_input ? api.SessionGetInputName : api.SessionGetOutputName;
  const auto info_of = is_input ? api.SessionGetInputTypeInfo : api.SessionGetOutputTypeInfo;
  OrtAllocator* allocator = nullptr;
  ort_.check(api.GetAllocatorWithDefaultOptions(&allocator));
  size_t count = 0;
  ort_.check(count_of(session_.get(), &count));
  for (size_t index = 0; index < count; ++index) {
    char* found = nullptr;
    ort_.check(name_of(session_.get(), index, allocator, &found));
    const bool is_wanted = name == found;
    allocator->Free(allocator, found);
    if (!is_wanted) continue;
    OrtTypeInfo* info = nullptr;
    ort_.check(info_of(session_.get(), index, &info));
    const Owned<OrtTypeInfo> owner(info, api.ReleaseTypeInfo);
    const OrtTensorTypeAndShapeInfo* tensor = nullptr;
    ort_.check(api.CastTypeInfoToTensorInfo(info, &tensor));
    if (tensor) return check_tensor(tensor, name, type, expected);
  }
  throw Failure(GLA_BAD_BUNDLE, graph_ + ": it has no tensor named " + name);
}

Session::Dimensions Session::dimensions_of(const OrtTensorTypeAndShapeInfo* tensor) const {
  size_t rank = 0;
  ort_.check(ort_.api->GetDimensionsCount(tensor, &rank));
  Dimensions dimensions(rank);
  if (rank) ort_.check(ort_.api->GetDimensions(tensor, dimensions.data(), rank));
  return dimensions;
}

Owned<OrtTensorTypeAndShapeInfo> Session::type_of(const OrtValue* value) const {
  OrtTensorTypeAndShapeInfo* info = nullptr;
  ort_.check(ort_.api->GetTensorTypeAndShape(value, &info));
  return {info, ort_.api->ReleaseTensorTypeAndShapeInfo};
}

void Session::check_tensor(const OrtTensorTypeAndShapeInfo* found, const std::string& name,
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
void Session::append(OrtValue* value, const std::string& name, ONNXTensorElementDataType type,
                     const Dimensions& expected, std::vector<T>& values) const {
  check_tensor(type_of(value).get(), name, type, expected);
  void* data = nullptr;
  ort_.check(ort_.api->GetTensorMutableData(value, &data));
  values.insert(values.end(), static_cast<T*>(data),
                static_cast<T*>(data) + element_count(expected));
}

Session::Input Session::pixels(const uint8_t* data, int count) const {
  return {"pixels", data, false, {count, manifest_.image_size, manifest_.image_size, 3}};
}

std::vector<Owned<OrtValue>> Session::run(const std::vector<Input>& inputs,
                                          const std::vector<const char*>& outputs) const {
  const OrtApi& api = *ort_.api;
  const auto relaxed = relax_if_on_gpu();
  OrtMemoryInfo* memory = nullptr;
  ort_.check(api.CreateCpuMemoryInfo(OrtArenaAllocator, OrtMemTypeDefault, &memory));
  const Owned<OrtMemoryInfo> memory_owner(memory, api.ReleaseMemoryInfo);
  std::vector<const char*> names;
  std::vector<OrtValue*> values, results(outputs.size());
  std::vector<Owned<OrtValue>> value_owners, result_owners;
  value_owners.reserve(inputs.size()), result_owners.reserve(outputs.size());
  for (const Input& input : inputs) {
    names.push_back(input.name.c_str());
    ort_.check(api.CreateTensorWithDataAsOrtValue(
        memory, const_cast<void*>(input.data),
        element_count(input.dimensions) * (input.is_float ? sizeof(float) : 1),
        input.dimensions.data(), input.dimensions.size(), input.is_float ? kFloat : kByte,
        &values.emplace_back()));
    value_owners.emplace_back(values.back(), api.ReleaseValue);
  }
  OrtStatus* status = api.Run(session_.get(), nullptr, names.data(), values.data(), values.size(),
                              outputs.data(), outputs.size(), results.data());
  for (OrtValue* result : results) result_owners.emplace_back(result, api.ReleaseValue);
  ort_.check(status, GLA_RUNTIME_ERROR,
             "the encoder failed at a batch of " + std::to_string(inputs[0].dimensions[0]));
  return result_owners;
}

std::vector<std::vector<float>> Session::run_for_matrices(const Input& input,
                                                          const std::vector<Input>& outputs) const {
  std::vector<const char*> names;
  for (const Input& output : outputs) names.push_back(output.name.c_str());
  const auto values = run({input}, names);
  std::vector<std::vector<float>> matrices(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    append(values[i].get(), outputs[i].name, kFloat, outputs[i].dimensions, matrices[i]);
  }
  return matrices;
}

void Session::encode(const std::vector<Input>& inputs, Encoded& encoded) const {
  std::vector<const char*> names = {"features", "mask", "boxes", "labels", "scores"};
  if (manifest_.confidence) names.insert(names.end(), {"keywords", "support"});
  const auto values = run(inputs, names);
  const auto take = [&](int i, ONNXTensorElementDataType type, const Dimensions& expected,
                        auto& to) { append(values[i].get(), names[i], type, expected, to); };
  const int64_t count = inputs[0].dimensions[0], rows = manifest_.shape.features;
  const auto columns_of = [&](int i, int64_t most) {
    const Dimensions found = dimensions_of(type_of(values[i].get()).get());
    return std::clamp<int64_t>(found.size() == 2 ? found[1] : 0, 0, most);
  };
  if (encoded.mask.empty()) {
    encoded.objects = columns_of(4, rows - 1);
    if (manifest_.confidence) encoded.keyword_slots = columns_of(5, INT32_MAX);
  }
  take(0, kFloat, {count, rows, manifest_.shape.feature_width}, encoded.features);
  take(1, ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL, {count, rows}, encoded.mask);
  take(2, kFloat, {count, encoded.objects, 4}, encoded.boxes);
  take(3, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64, {count, encoded.objects}, encoded.labels);
  take(4, kFloat, {count, encoded.objects}, encoded.scores);
  if (!manifest_.confidence) return;
  take(5, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64, {count, encoded.keyword_slots}, encoded.keywords);
  take(6, kFloat, {count, manifest_.shape.words}, encoded.support);
}

}  // namespace gla::capi
