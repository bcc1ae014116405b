// One photo on its way through a captioner.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "result.h"

namespace gla::capi {

// It holds nothing of its caller's, who may leave at a deadline while it runs.
struct Job {
  Photo photo;
  CallSettings settings;
  std::unique_ptr<Result> result;  // null after a run only if memory ran out

  // Guarded by the batcher's lock.
  Clock::time_point start_by;
  bool is_done = false;
};

using Jobs = std::vector<std::shared_ptr<Job>>;

struct Batch {
  Jobs jobs;
  std::optional<Encoded> encoded;  // empty if the encoder failed
};

}  // namespace gla::capi
