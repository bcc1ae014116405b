// What a gla_captioner stands for.
#pragma once

#include <optional>

#include "runtime/batcher.h"
#include "runtime/pipeline.h"

namespace gla::capi {

using Results = std::vector<std::unique_ptr<Result>>;

class Captioner {
 public:
  Captioner(const std::string& folder, const Settings& settings);

  const gla_info* info() const { return &info_; }

  Results caption(const std::vector<gla_photo>& photos, const CallSettings& settings);

  // Waits for the calls in flight, and frees the model. Call it once.
  void close();

 private:
  const Settings settings_;
  const Bundle bundle_;
  std::optional<Pipeline> pipeline_;
  const std::string encoder_name_, decoder_name_;
  const gla_info info_;
  Batcher batcher_;
};

}  // namespace gla::capi
