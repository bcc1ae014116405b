// The caller's structs, checked, with every default resolved.
#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include "gla.h"
#include "kernels/core/model.h"

namespace gla::capi {

using Clock = std::chrono::steady_clock;

struct Log {
  gla_log_callback callback;
  void* user;
  gla_log_level lowest;

  bool wants(gla_log_level level) const { return callback && level >= lowest; }
  void write(gla_log_level level, const std::string& message) const noexcept;
};

struct Settings {
  gla_encoder encoder;  // GLA_ENCODER_DEFAULT only if either GPU provider will do
  bool decodes_on_gpu;
  int gpu_index;
  int threads;
  int batch_size;  // at most queue_size
  int queue_size;
  Clock::duration batch_wait;
  Log log;

  bool encodes_on_cpu() const {
    return encoder == GLA_ENCODER_CPU || encoder == GLA_ENCODER_ONNX_CPU;
  }
};

struct CallSettings {
  SearchOptions search;
  int n_best;
  double length_penalty;
  Clock::time_point deadline;
  std::shared_ptr<const std::vector<int32_t>> tokens = nullptr;  // what `search` points into
};

void write_defaults(gla_options* options, size_t struct_size);

// NULL gives the defaults.
Settings read_settings(const gla_options* options);

// The caller's array is laid out by the caller's header, so its step is their struct_size.
std::vector<gla_photo> read_photos(const gla_photo* photos, size_t count);

}  // namespace gla::capi
