// The encoder and the decoder, which turn one batch at a time into results.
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

  // Gives each job its result.
  void run(const Jobs& batch);

 private:
  Encoded encode(const Jobs& batch);
  void search(const Jobs& batch, const Encoded& encoded, const SearchOptions& options);

  const Bundle& bundle_;
  const Log& log_;
  const std::unique_ptr<Decoder> decoder_;  // first, as it fails sooner and frees the raw weights
  const Encoder encoder_;
  std::vector<uint8_t> pixels_;  // [B, S, S, 3]
};

}  // namespace gla::capi
