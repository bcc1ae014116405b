#include "cuda/launcher.h"

#include <cstdlib>
#include <cstring>

#include "failure.h"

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
  dependent_launch_ = wants_dependent_launch();
}

CUfunction Launcher::function(const char* kernel) const {
  CUfunction found = nullptr;
  driver().check(driver().cuModuleGetFunction(&found, module_.get(), kernel));
  return found;
}

// Off unless asked for, because emulation cannot show that it is free of races.
bool Launcher::wants_dependent_launch() const {
  const char* setting = secure_getenv("GLA_DEPENDENT_LAUNCH");
  if (!setting || std::strcmp(setting, "1")) return false;
  // The code decides, not the GPU: what was compiled for an older one never waits.
  int compiled_for = 0;
  driver().check(driver().cuFuncGetAttribute(&compiled_for, CU_FUNC_ATTRIBUTE_PTX_VERSION,
                                             function("gla_select")));
  if (compiled_for < 90) {
    throw Failure(GLA_UNAVAILABLE,
                  "GLA_DEPENDENT_LAUNCH needs sm_90 or later, and these kernels "
                  "were compiled for sm_" +
                      std::to_string(compiled_for) + "; unset it");
  }
  return true;
}

void Launcher::run(const cuda::Plan& plan) {
  for (const cuda::Launch& launch : plan) {
    void* argument = const_cast<unsigned char*>(launch.arguments);
    driver().check(driver().cuLaunchKernel(function(launch.kernel), launch.grid_x, launch.grid_y, 1,
                                           launch.threads, 1, 1, 0, stream(), &argument, nullptr));
  }
}

GpuOwned<CUgraphExec> Launcher::make_graph(const cuda::Plan& plan) {
  const Driver& cu = driver();
  CUgraph graph = nullptr;
  cu.check(cu.cuGraphCreate(&graph, 0));
  const GpuOwned<CUgraph> owner(graph, cu.cuGraphDestroy);
  CUgraphEdgeData edge{};
  if (dependent_launch_) {
    edge.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
    edge.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
  }
  CUgraphNode node = nullptr;
  for (const cuda::Launch& launch : plan) {
    void* argument = const_cast<unsigned char*>(launch.arguments);
    CUDA_KERNEL_NODE_PARAMS kernel{};
    kernel.func = function(launch.kernel);
    kernel.gridDimX = launch.grid_x;
    kernel.gridDimY = launch.grid_y;
    kernel.blockDimX = launch.threads;
    kernel.gridDimZ = kernel.blockDimY = kernel.blockDimZ = 1;
    kernel.kernelParams = &argument;
    const CUgraphNode before = node;
    cu.check(cu.cuGraphAddKernelNode(&node, graph, nullptr, 0, &kernel));
    if (before) cu.check(cu.cuGraphAddDependencies_v2(graph, &before, &node, &edge, 1));
  }
  CUgraphExec executable = nullptr;
  cu.check(cu.cuGraphInstantiate(&executable, graph, 0));
  return {executable, cu.cuGraphExecDestroy};
}

}  // namespace gla::capi
