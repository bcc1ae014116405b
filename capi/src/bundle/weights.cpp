#include "bundle/weights.h"

#include "bundle/safetensors.h"
#include "failure.h"

namespace gla::capi {

Weights::Weights(std::string_view file, const Manifest& manifest) {
  const Safetensors saved(file);
  const auto copy = [&](const char* name, bool half,
                        const Safetensors::Dimensions& expected) -> const void* {
    const std::string_view bytes = saved.find(name, half ? "F16" : "F32", expected);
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
  if (saved.tensor_count() != tensors_.size()) {
    throw Failure(GLA_BAD_BUNDLE, "it holds tensors that the decoder has no use for");
  }
}

}  // namespace gla::capi
