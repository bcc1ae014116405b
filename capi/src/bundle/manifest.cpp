#include "bundle/manifest.h"

#include <algorithm>

#include "failure.h"

namespace gla::capi {
namespace {

constexpr int kFormatVersion = 4, kWeightLayout = 1;
constexpr int kLargestImage = 8192;

Shape parse_shape(const Json& decoder) {
  const Shape shape = {
      decoder["words"].int32(),
      decoder["features"].int32(),
      decoder["feature_width"].int32(),
      decoder["embedding_width"].int32(),
      decoder["hidden_width"].int32(),
      decoder["attention_width"].int32(),
      decoder["context_width"].int32(),
      static_cast<AttendsTo>(decoder["attends_to"].choice({"all", "global", "local"}))};
  try {
    validate(shape, Tokens{});
  } catch (const std::invalid_argument& error) {
    throw Failure(GLA_BAD_BUNDLE, error.what());
  }
  return shape;
}

// Only known names, so that a manifest cannot lead outside its folder.
std::map<std::string, std::string> parse_files(const Json& listed) {
  std::map<std::string, std::string> files;
  for (const char* name :
       {kEncoderFile, "decoder_prepare.onnx", "decoder_step.onnx", kWeightsFile, kVocabularyFile}) {
    files[name] = listed[name].string();
  }
  for (const char* name : {kGpuEncoderFile, kProbeFile}) {
    if (listed.has(name)) files[name] = listed[name].string();
  }
  const auto fused = {kFusedBeforeFile, kFusedLayersFile, kFusedAfterFile};
  if (std::any_of(fused.begin(), fused.end(), [&](const char* name) { return listed.has(name); })) {
    for (const char* name : fused) files[name] = listed[name].string();
  }
  for (const std::string& name : listed.keys()) {
    if (!files.count(name)) {
      throw Failure(GLA_BAD_BUNDLE, "files lists " + name + ", which no bundle holds");
    }
  }
  return files;
}

std::optional<ConfidenceWeights> parse_confidence(const Json& weights) {
  if (weights.keys().empty()) return std::nullopt;
  if (weights.keys().size() != 4) {
    throw Failure(GLA_BAD_BUNDLE,
                  "confidence must give a number for each of bias, best, worst, word_score");
  }
  return ConfidenceWeights{weights["bias"].number(), weights["best"].number(),
                           weights["worst"].number(), weights["word_score"].number()};
}

}  // namespace

void refuse_newer_versions(const Json& manifest) {
  for (const auto& [field, highest] :
       {std::pair{"format_version", kFormatVersion}, std::pair{"weight_layout", kWeightLayout}}) {
    if (const int64_t found = manifest[field].integer(1); found > highest) {
      throw Failure(GLA_BAD_BUNDLE, std::string(field) + " " + std::to_string(found) +
                                        " is newer than this libgla reads (" +
                                        std::to_string(highest) + "); upgrade libgla");
    }
  }
}

Manifest parse_manifest(const Json& manifest) {
  refuse_newer_versions(manifest);
  manifest["preprocessing"].choice({GLA_PREPROCESSING});
  manifest["precision"].choice({"fp32", "fp16", "int8"});
  const bool tells_training = manifest["format_version"].integer() > 1 || manifest.has("untrained");

  Manifest parsed;
  parsed.image_size = manifest["image_size"].int32(1, kLargestImage);
  parsed.precision = manifest["precision"].string();
  parsed.shape = parse_shape(manifest["decoder"]);
  parsed.labels = manifest["labels"].strings();
  parsed.files = parse_files(manifest["files"]);
  parsed.untrained = tells_training && manifest["untrained"].boolean();
  if (manifest["format_version"].integer() > 2) {
    parsed.search_defaults = manifest["search_defaults"];
    parsed.search_defaults.keys();  // throws unless it is an object
  }
  if (manifest.has("confidence")) parsed.confidence = parse_confidence(manifest["confidence"]);
  return parsed;
}

Vocabulary parse_vocabulary(const Json& vocabulary, const Manifest& manifest) {
  const int32_t count = manifest.shape.words;
  Vocabulary parsed;
  parsed.words = vocabulary["words"].strings();
  if (parsed.words.size() != static_cast<size_t>(count)) {
    throw Failure(GLA_BAD_BUNDLE, std::to_string(parsed.words.size()) +
                                      " words, but the manifest says " + std::to_string(count));
  }
  parsed.start = vocabulary["start"].int32(0, count - 1);
  parsed.end = vocabulary["end"].int32(0, count - 1);
  parsed.banned.resize(count);
  for (const Json& token : vocabulary["banned"].items()) {
    parsed.banned[token.int32(0, count - 1)] = 1;
  }
  if (parsed.banned[parsed.end]) throw Failure(GLA_BAD_BUNDLE, "the end token is banned");
  for (int32_t token = 0; token < count; ++token) {
    if (token != parsed.end && !parsed.banned[token]) return parsed;
  }
  throw Failure(GLA_BAD_BUNDLE, "there are only special tokens");
}

}  // namespace gla::capi
