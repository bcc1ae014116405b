// The encoder and the decoder, which turn batches into results.
#pragma once

#include "runtime/decoder.h"
#include "runtime/encoder.h"
#include "runtime/job.h"

namespace gla::capi {

class Pipeline {
 public:
  // Both arguments must outlive it.
  Pipeline(const Bundle& bundle, const Settings& settings);

  std::string encoder_name() const { return encoder_.name(); }
  std::string decoder_name() const { return decoder_->name(); }
  bool uses_tf32() const { return encoder_.uses_tf32(); }

  // Between them they give each job its result. They may run at once, on different batches.
  void encode(Batch& batch);
  void search(const Batch& batch);

 private:
  void search_alike(const Jobs& batch, const Encoded& encoded, const SearchOptions& options);

  const Bundle& bundle_;
  const Settings& settings_;
  const std::unique_ptr<Decoder> decoder_;  // first, as it fails sooner and frees the raw weights
  const Encoder encoder_;
  std::vector<uint8_t> pixels_;  // [B, S, S, 3]
};

}  // namespace gla::capi
