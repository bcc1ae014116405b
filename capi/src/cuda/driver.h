// The NVIDIA driver, loaded at run time so that libgla also runs where there is none.
#pragma once

#include <cuda.h>

// cuda.h renames many of these to the version that it declares, and each use here follows it.
// clang-format off
#define GLA_DRIVER_CALLS(X)                                                                      \
  X(cuInit) X(cuDriverGetVersion) X(cuGetErrorString)                                            \
  X(cuDeviceGetCount) X(cuDeviceGet) X(cuDeviceGetName) X(cuDeviceGetAttribute)                  \
  X(cuDevicePrimaryCtxRetain) X(cuDevicePrimaryCtxRelease) X(cuCtxPushCurrent) X(cuCtxPopCurrent) \
  X(cuMemAlloc) X(cuMemFree) X(cuMemHostAlloc) X(cuMemFreeHost)                                  \
  X(cuMemcpyHtoDAsync) X(cuMemcpyDtoHAsync) X(cuMemsetD8Async)                                   \
  X(cuStreamCreate) X(cuStreamDestroy) X(cuStreamSynchronize)                                    \
  X(cuThreadExchangeStreamCaptureMode)                                                           \
  X(cuModuleLoadDataEx) X(cuModuleUnload) X(cuModuleGetFunction) X(cuLaunchKernel)               \
  X(cuFuncGetAttribute) X(cuGraphCreate) X(cuGraphAddKernelNode) X(cuGraphAddDependencies_v2)    \
  X(cuGraphInstantiate) X(cuGraphLaunch) X(cuGraphDestroy) X(cuGraphExecDestroy)
// clang-format on

namespace gla::capi {

struct Driver {
#define GLA_MEMBER(call) decltype(&::call) call;
  GLA_DRIVER_CALLS(GLA_MEMBER)
#undef GLA_MEMBER

  // Throws GLA_OUT_OF_MEMORY or GLA_RUNTIME_ERROR.
  void check(CUresult result) const;
};

// Both throw GLA_UNAVAILABLE.
const Driver& driver();
CUdevice find_gpu(int index);

}  // namespace gla::capi
