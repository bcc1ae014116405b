#include "cuda/launcher.h"

// What nvcc made of gla/kernels/cuda/device/kernels.cu.
asm(".pushsection .rodata\n"
    ".balign 16\n"
    "gla_fatbin: .incbin \"" GLA_FATBIN
    "\"\n"
    ".popsection");
extern "C" __attribute__((visibility("hidden"))) const char gla_fatbin[];

namespace gla::capi {

Launcher::Launcher()
    : stream_(nullptr, driver().cuStreamDestroy), module_(nullptr, driver().cuModuleUnload) {
  const Driver& cu = driver();
  CUstream stream = nullptr;
  cu.check(cu.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  stream_.reset(stream);
  CUmodule module = nullptr;
  cu.check(cu.cuModuleLoadDataEx(&module, gla_fatbin, 0, nullptr, nullptr));
  module_.reset(module);
}

CUfunction Launcher::function(const std::string& kernel) {
  CUfunction& found = functions_[kernel];
  if (!found) driver().check(driver().cuModuleGetFunction(&found, module_.get(), kernel.c_str()));
  return found;
}

void Launcher::run(const cuda::Plan& plan) {
  for (const cuda::Launch& launch : plan) {
    size_t bytes = launch.argument_bytes;
    void* arguments[] = {CU_LAUNCH_PARAM_BUFFER_POINTER,
                         const_cast<unsigned char*>(launch.arguments), CU_LAUNCH_PARAM_BUFFER_SIZE,
                         &bytes, CU_LAUNCH_PARAM_END};
    driver().check(driver().cuLaunchKernel(function(launch.kernel), launch.grid_x, launch.grid_y, 1,
                                           launch.threads, 1, 1, 0, stream(), nullptr, arguments));
  }
}

GpuOwned<CUgraphExec> Launcher::capture(const cuda::Plan& plan) {
  const Driver& cu = driver();
  // The driver loads kernels lazily, which it must not do while capturing.
  for (const cuda::Launch& launch : plan) function(launch.kernel);
  // Relaxed, so that the program's other threads cannot break the capture.
  cu.check(cu.cuStreamBeginCapture(stream(), CU_STREAM_CAPTURE_MODE_RELAXED));
  CUgraph graph = nullptr;
  try {
    run(plan);
  } catch (...) {
    cu.cuStreamEndCapture(stream(), &graph);
    if (graph) cu.cuGraphDestroy(graph);
    throw;
  }
  cu.check(cu.cuStreamEndCapture(stream(), &graph));
  const GpuOwned<CUgraph> owner(graph, cu.cuGraphDestroy);
  CUgraphExec executable = nullptr;
  cu.check(cu.cuGraphInstantiate(&executable, graph, 0));
  return {executable, cu.cuGraphExecDestroy};
}

}  // namespace gla::capi
