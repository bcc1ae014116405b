// What a gla_captioner stands for.
#pragma once

#include <mutex>
#include <optional>

#include "runtime/batcher.h"
#include "runtime/pipeline.h"
#include "search_options.h"

namespace gla::capi {

using Results = std::vector<std::unique_ptr<Result>>;

class Captioner {
 public:
  Captioner(const std::string& folder, const Settings& settings);

  const gla_info* info() const { return &info_; }

  CallSettings read_call_settings(const gla_call_options* options) const {
    return search_reader_.read(options);
  }
  Results caption(const std::vector<gla_photo>& photos, const CallSettings& settings);

  // Waits for the calls in flight, and frees the model. Any number of threads may call it.
  void close();

 private:
  const Settings settings_;
  const Bundle bundle_;
  const SearchReader search_reader_;
  std::optional<Pipeline> pipeline_;
  const std::string encoder_name_, decoder_name_;
  const gla_info info_;
  Batcher batcher_;
  std::mutex closing_;
};

}  // namespace gla::capi
