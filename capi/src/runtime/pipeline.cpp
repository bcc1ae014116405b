#include "runtime/pipeline.h"

#include "runtime/gpu.h"

namespace gla::capi {
namespace {

std::unique_ptr<Decoder> open_decoder(const Bundle& bundle, const Settings& settings) {
  const Weights weights = read_weights(bundle);
  const Tokens tokens = bundle.vocabulary.tokens();
  return settings.decodes_on_gpu
             ? open_cuda_decoder(bundle.manifest.shape, weights.folded(), tokens,
                                 settings.gpu_index)
             : open_cpu_decoder(bundle.manifest, weights.folded(), tokens, settings.threads);
}

template <typename T>
void append_photo(std::vector<T>& target, const std::vector<T>& batch, size_t photo, size_t size) {
  target.insert(target.end(), batch.begin() + photo * size, batch.begin() + (photo + 1) * size);
}

}  // namespace

Pipeline::Pipeline(const Bundle& bundle, const Settings& settings)
    : bundle_(bundle),
      settings_(settings),
      decoder_(open_decoder(bundle, settings)),
      encoder_(bundle, settings) {
  check_unchanged(bundle);
}

void Pipeline::encode(Batch& batch) {
  const Jobs& jobs = batch.jobs;
  if (settings_.log.wants(GLA_LOG_DEBUG)) {
    settings_.log.write(GLA_LOG_DEBUG, "running a batch of " + std::to_string(jobs.size()));
  }
  try {
    pixels_.clear();
    for (const auto& job : jobs) {
      pixels_.insert(pixels_.end(), job->photo.square.begin(), job->photo.square.end());
    }
    batch.encoded = encoder_.encode(pixels_.data(), static_cast<int>(jobs.size()));
  } catch (...) {
    for (const auto& job : jobs) job->result = std::make_unique<Result>(current_failure());
  }
}

void Pipeline::search(const Batch& batch) {
  if (!batch.encoded) return;
  for (const auto& job : batch.jobs) {
    if (!job->result) search_alike(batch.jobs, *batch.encoded, job->settings.search);
  }
}

// Searches all the batch's photos that ask for `options`. A failure stays among them.
void Pipeline::search_alike(const Jobs& batch, const Encoded& encoded,
                            const SearchOptions& options) {
  const Shape& shape = bundle_.manifest.shape;
  const std::vector<int32_t> key = options.key();
  std::vector<size_t> members;
  for (size_t i = 0; i < batch.size(); ++i) {
    if (batch[i]->settings.search.key() == key) members.push_back(i);
  }
  try {
    std::vector<float> features;
    std::vector<uint8_t> mask;
    for (size_t i : members) {
      append_photo(features, encoded.features, i, size_t{1} * shape.features * shape.feature_width);
      append_photo(mask, encoded.mask, i, shape.features);
    }
    const Beams beams =
        decoder_->search({static_cast<int>(members.size()), features.data(), mask.data()}, options);
    for (size_t member = 0; member < members.size(); ++member) {
      Job& job = *batch[members[member]];
      const Findings findings = {encoded, members[member], beams, member, batch.size()};
      job.result = std::make_unique<Result>(bundle_, job.photo, job.settings, findings);
    }
  } catch (...) {
    for (size_t i : members) batch[i]->result = std::make_unique<Result>(current_failure());
  }
}

}  // namespace gla::capi
