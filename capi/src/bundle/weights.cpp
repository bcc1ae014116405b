#include "bundle/weights.h"

#include <cstring>

#include "failure.h"

namespace gla::capi {
namespace {

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "safetensors files are little-endian");
constexpr uint64_t kLargestHeader = 1 << 20;

using Dimensions = std::vector<int64_t>;

std::string describe(const std::string& type, const Dimensions& dimensions) {
  std::string text;
  for (int64_t size : dimensions) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return type + " [" + text + "]";
}

Dimensions integers(const Json& list) {
  Dimensions values;
  for (const Json& item : list.items()) values.push_back(item.integer());
  return values;
}

template <typename Bits>
bool all_finite(std::string_view bytes, Bits exponent) {
  int overflows = 0;
  for (size_t at = 0; at < bytes.size(); at += sizeof(Bits)) {
    Bits bits;
    std::memcpy(&bits, bytes.data() + at, sizeof bits);
    overflows |= (bits & exponent) == exponent;
  }
  return !overflows;
}

std::string_view find_tensor(const Json& header, std::string_view data, const std::string& name,
                             bool half, const Dimensions& expected) {
  const Json entry = header[name];
  const std::string found = describe(entry["dtype"].string(), integers(entry["shape"]));
  if (const std::string wanted = describe(half ? "F16" : "F32", expected); found != wanted) {
    throw Failure(GLA_BAD_BUNDLE, name + " is " + found + ", but the manifest implies " + wanted);
  }
  int64_t size = half ? 2 : 4;
  for (int64_t dimension : expected) size *= dimension;  // the manifest's limits keep this small
  const Dimensions range = integers(entry["data_offsets"]);
  if (range.size() != 2 || range[1] - range[0] != size ||
      static_cast<uint64_t>(range[1]) > data.size()) {
    throw Failure(GLA_BAD_BUNDLE, "the data_offsets of " + name + " do not fit it or the file");
  }
  const std::string_view bytes = data.substr(range[0], size);
  if (!(half ? all_finite<uint16_t>(bytes, 0x7c00) : all_finite<uint32_t>(bytes, 0x7f800000))) {
    throw Failure(GLA_BAD_BUNDLE, name + " holds NaN or infinity");
  }
  return bytes;
}

}  // namespace

Weights::Weights(std::string_view file, const Manifest& manifest) {
  uint64_t header_size = UINT64_MAX;
  if (file.size() >= sizeof header_size) {
    std::memcpy(&header_size, file.data(), sizeof header_size);
    file.remove_prefix(sizeof header_size);
  }
  if (header_size > file.size() || header_size > kLargestHeader) {
    throw Failure(GLA_BAD_BUNDLE, "not a safetensors file: its header's size is wrong");
  }
  const Json header = Json::parse(file.substr(0, header_size));
  const std::string_view data = file.substr(header_size);

  const auto copy = [&](const char* name, bool half, const Dimensions& expected) -> const void* {
    const std::string_view bytes = find_tensor(header, data, name, half, expected);
    return tensors_.emplace_back(bytes.begin(), bytes.end()).data();
  };
  const auto matrix = [&](const char* name, int64_t outputs, int64_t inputs) {
    return copy(name, manifest.has_half_matrices(), {outputs, inputs});
  };
  const auto vector = [&](const char* name, int64_t size) {
    return static_cast<const float*>(copy(name, false, {size}));
  };

  const Shape& shape = manifest.shape;
  const int gates = 4 * shape.hidden_width, attention = shape.attention_width;
  const int context = shape.context_width ? shape.context_width : shape.feature_width;
  folded_.half = manifest.has_half_matrices();
  folded_.embedding = matrix("embedding", shape.words, shape.embedding_width);
  folded_.word_gates = matrix("word_gates", gates, shape.embedding_width);
  folded_.word_gates_bias = vector("word_gates_bias", gates);
  folded_.from_features =
      matrix("from_features", attention + shape.context_width, shape.feature_width);
  folded_.keys_bias = vector("keys_bias", attention);
  folded_.context_gates = matrix("context_gates", gates, context);
  folded_.context_gates_bias = vector("context_gates_bias", gates);
  folded_.attention_score = vector("attention_score", attention);
  folded_.from_layer1 = matrix("from_layer1", 2 * gates, shape.hidden_width);
  folded_.from_layer2 = matrix("from_layer2", shape.words + gates + attention, shape.hidden_width);
  folded_.logits_bias = vector("logits_bias", shape.words);
  if (header.keys().size() != tensors_.size() + header.has("__metadata__")) {
    throw Failure(GLA_BAD_BUNDLE, "it holds tensors that the decoder has no use for");
  }
}

}  // namespace gla::capi
