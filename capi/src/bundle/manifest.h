// A bundle's JSON files, as docs/bundle.md describes them. Each call throws GLA_BAD_BUNDLE.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "bundle/json.h"
#include "kernels/core/model.h"

namespace gla::capi {

constexpr char kEncoderFile[] = "encoder.onnx";
constexpr char kGpuEncoderFile[] = "encoder_tensorrt.onnx";
constexpr char kFusedBeforeFile[] = "fused_before.onnx";
constexpr char kFusedLayersFile[] = "fused_layers.bin";
constexpr char kFusedAfterFile[] = "fused_after.onnx";
constexpr char kWeightsFile[] = "decoder.safetensors";
constexpr char kVocabularyFile[] = "vocabulary.json";
constexpr char kProbeFile[] = "probe.safetensors";

struct ConfidenceWeights {
  double bias, best, worst, word_score;
};

struct Manifest {
  int image_size;
  std::string precision;
  Shape shape;
  std::vector<std::string> labels;
  std::map<std::string, std::string> files;  // name to SHA-256
  bool untrained;
  Json search_defaults = Json::parse("{}");  // an object of search options, by their Python names
  std::optional<ConfidenceWeights> confidence;  // only if the encoder gives keywords and support

  bool has_half_matrices() const { return precision != "fp32"; }
  bool is_quantised() const { return precision == "int8"; }
  bool is_fused() const { return files.count(kFusedLayersFile); }
  // Its int8 operators are ONNX Runtime's own, which a GPU provider would leave to the CPU.
  bool is_cpu_only() const { return is_quantised() && !files.count(kGpuEncoderFile); }
  const char* gpu_encoder() const {
    return files.count(kGpuEncoderFile) ? kGpuEncoderFile : kEncoderFile;
  }
};

struct Vocabulary {
  std::vector<std::string> words;
  int32_t start;
  int32_t end;
  std::vector<uint8_t> banned;  // [V]

  Tokens tokens() const { return {start, end, banned.data()}; }
};

void refuse_newer_versions(const Json& manifest);
Manifest parse_manifest(const Json& manifest);
Vocabulary parse_vocabulary(const Json& vocabulary, const Manifest& manifest);

}  // namespace gla::capi
