// Runs the kernels' launch plans on one stream, directly or as CUDA graphs.
#pragma once

#include "cuda/resources.h"

namespace gla::capi {

class Launcher {
 public:
  Launcher();

  CUstream stream() const { return stream_.get(); }
  bool uses_dependent_launch() const { return dependent_launch_; }

  void run(const cuda::Plan& plan);
  // Built from nodes. A capture would break if any thread waited for the whole GPU.
  GpuOwned<CUgraphExec> make_graph(const cuda::Plan& plan);

 private:
  CUfunction function(const char* kernel) const;
  bool wants_dependent_launch() const;

  GpuOwned<CUstream> stream_;
  GpuOwned<CUmodule> module_;
  bool dependent_launch_ = false;
};

}  // namespace gla::capi
