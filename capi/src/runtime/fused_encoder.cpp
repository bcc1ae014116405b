#include "runtime/fused_encoder.h"

#include <algorithm>

#include "failure.h"

namespace gla::capi {
namespace {

std::vector<Session::Input> numbered(const char* prefix, const std::vector<cpu::Matrix>& matrices) {
  std::vector<Session::Input> tensors;
  for (const cpu::Matrix& matrix : matrices) {
    tensors.push_back(
        {prefix + std::to_string(tensors.size()), nullptr, true, {matrix.rows, matrix.columns}});
  }
  return tensors;
}

}  // namespace

FusedEncoder::FusedEncoder(const Bundle& bundle, const Settings& settings)
    : isa_(*cpu::supported_isas().front()),
      threads_(settings.threads),
      photo_bytes_(size_t{3} * bundle.manifest.image_size * bundle.manifest.image_size),
      before_(bundle.path(kFusedBeforeFile), bundle.manifest, settings),
      after_(bundle.path(kFusedAfterFile), bundle.manifest, settings) {
  before_.check_pixels();
  const std::string path = bundle.path(kFusedLayersFile);
  try {
    network_ = std::make_unique<cpu::Network>(isa_, path.c_str());
  } catch (const std::runtime_error& error) {
    throw Failure(GLA_BAD_BUNDLE, path + ": " + error.what());
  }
  inputs_ = numbered("fused_input_", network_->inputs());
  outputs_ = numbered("fused_output_", network_->outputs());
}

Encoded FusedEncoder::encode(const uint8_t* pixels, int count) const {
  Encoded encoded;
  // A photo for each thread at a time, so that memory does not grow with the batch.
  for (int first = 0; first < count; first += threads_) {
    const int photos = std::min(threads_, count - first);
    std::vector<std::vector<float>> matrices;
    std::vector<const float*> inputs;
    std::vector<float*> outputs;
    std::vector<std::vector<Session::Input>> for_after;
    for (int photo = first; photo < first + photos; ++photo) {
      for_after.push_back({before_.pixels(pixels + photo * photo_bytes_, 1)});
      for (auto& matrix : before_.run_for_matrices(for_after.back()[0], inputs_)) {
        inputs.push_back(matrices.emplace_back(std::move(matrix)).data());
      }
      for (Session::Input output : outputs_) {
        outputs.push_back(
            matrices.emplace_back(output.dimensions[0] * output.dimensions[1]).data());
        output.data = outputs.back();
        for_after.back().push_back(std::move(output));
      }
    }
    network_->run(photos, inputs.data(), outputs.data(), threads_);
    for (const auto& tensors : for_after) after_.encode(tensors, encoded);
  }
  return encoded;
}

}  // namespace gla::capi
