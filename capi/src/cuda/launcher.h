// Runs the kernels' launch plans on one stream, directly or as CUDA graphs.
#pragma once

#include <map>
#include <string>

#include "cuda/resources.h"

namespace gla::capi {

class Launcher {
 public:
  Launcher();

  CUstream stream() const { return stream_.get(); }

  void run(const cuda::Plan& plan);
  GpuOwned<CUgraphExec> capture(const cuda::Plan& plan);

 private:
  CUfunction function(const std::string& kernel);

  GpuOwned<CUstream> stream_;
  GpuOwned<CUmodule> module_;
  std::map<std::string, CUfunction> functions_;
};

}  // namespace gla::capi
