// Owners of what lives on a GPU. All but Context need that context to be current.
#pragma once

#include <memory>
#include <vector>

#include "cuda/driver.h"
#include "kernels/cuda/plan.h"

namespace gla::capi {

// Frees with a driver call. After a fault those fail, but that was reported where it happened.
template <typename Handle>
using GpuOwned = std::unique_ptr<std::remove_pointer_t<Handle>, CUresult (*)(Handle)>;

// The device's primary context, which ONNX Runtime uses too.
class Context {
 public:
  explicit Context(int gpu_index) : device_(find_gpu(gpu_index)) {
    driver().check(driver().cuDevicePrimaryCtxRetain(&context_, device_));
  }
  Context(const Context&) = delete;
  ~Context() { driver().cuDevicePrimaryCtxRelease(device_); }

  // Current in this thread until the result is dropped.
  GpuOwned<CUcontext> enter() const {
    driver().check(driver().cuCtxPushCurrent(context_));
    return {context_, [](CUcontext popped) { return driver().cuCtxPopCurrent(&popped); }};
  }

 private:
  const CUdevice device_;
  CUcontext context_ = nullptr;
};

// Device memory and a pinned twin, for copies that do not hold up the host.
struct Mirror {
  void* device;
  void* host;
};

inline CUdeviceptr address_of(void* device) { return reinterpret_cast<CUdeviceptr>(device); }

// Memory that is freed together. Buffers are separate, so that memcheck sees overruns.
class Pool {
 public:
  explicit Pool(CUstream stream) : stream_(stream) {}
  ~Pool() { driver().cuStreamSynchronize(stream_); }

  cuda::Memory memory() {
    return {[](void* pool, size_t bytes, const void* initial) {
              return static_cast<Pool*>(pool)->allocate(bytes, initial);
            },
            this};
  }

  Mirror mirror(size_t bytes) {
    const Driver& cu = driver();
    void* host = nullptr;
    cu.check(cu.cuMemHostAlloc(&host, bytes, 0));
    blocks_.push_back({host, cu.cuMemFreeHost});
    return {allocate(bytes, nullptr), host};
  }

 private:
  void* allocate(size_t bytes, const void* initial) {
    const Driver& cu = driver();
    CUdeviceptr address = 0;
    cu.check(cu.cuMemAlloc(&address, bytes));
    blocks_.push_back({reinterpret_cast<void*>(address),
                       [](void* block) { return driver().cuMemFree(address_of(block)); }});
    if (initial) {
      cu.check(cu.cuMemcpyHtoDAsync(address, initial, bytes, stream_));
      cu.check(cu.cuStreamSynchronize(stream_));  // the driver may read even pageable memory late
    } else {
      cu.check(cu.cuMemsetD8Async(address, 0, bytes, stream_));
    }
    return blocks_.back().get();
  }

  const CUstream stream_;
  std::vector<GpuOwned<void*>> blocks_;
};

}  // namespace gla::capi
