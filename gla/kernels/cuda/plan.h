// What to put on the GPU and what to launch there. It calls no driver, so any launcher can run it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "../core/model.h"
#include "device/arguments.h"

namespace gla::cuda {

// Returns device memory, aligned to 256 bytes, that holds `initial` or else zeros; null if there
// is none. The launcher owns it. `initial` may be freed as soon as this returns.
using Allocate = void* (*)(void* owner, size_t bytes, const void* initial);

struct Memory {
  Allocate allocate;
  void* owner;
};

struct Launch {
  char kernel[40];
  int32_t grid_x, grid_y, threads, argument_bytes;
  alignas(8) unsigned char arguments[sizeof(StepArguments)];
};

using Plan = std::vector<Launch>;

class Model {
 public:
  // `scratch` may be freed once load_plan() has run. Under `dependent_launch` the launcher lets
  // each launch begin early, and the kernels use that time to prefetch their weights.
  Model(const Shape& shape, const FoldedWeights& weights, const Tokens& tokens,
        bool dependent_launch, Memory memory, Memory scratch);

  // Builds the word table. Run it once, before any search.
  const Plan& load_plan() const { return load_plan_; }

 private:
  friend class Workspace;

  Shape shape_;
  StepArguments constants_{};
  ProductArguments from_features_{}, context_gates_{};
  Plan load_plan_;
};

// Everything that a search writes, for up to these photos, beam size and steps. It serves one
// search at a time. Pointers that are passed to it are device addresses.
class Workspace {
 public:
  Workspace(const Model& model, int photos, int beam, int steps, Memory memory);

  // The lists in `options` are on the host. `banned` holds a copy of its list when the plan runs.
  Plan search(const Photos& photos, const SearchOptions& options, const int32_t* banned,
              const Beams& beams) const;
  // The caller has checked the words, while they were on the host.
  Plan teacher_force(const Photos& photos, const Forcing& forcing) const;

 private:
  Plan plan(StepArguments arguments, const Photos& photos, const SearchOptions& options) const;

  const Shape shape_;
  const int photos_, beam_, steps_;
  StepArguments arguments_;
  ProductArguments from_features_, context_gates_;
};

}  // namespace gla::cuda
