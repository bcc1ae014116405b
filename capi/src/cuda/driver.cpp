#include "cuda/driver.h"

#include <dlfcn.h>

#include "failure.h"
#include "runtime/gpu.h"

namespace gla::capi {
namespace {

Driver load_driver() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library) {
    throw Failure(GLA_UNAVAILABLE,
                  "no NVIDIA driver was found (libcuda.so.1); install one, or start the container "
                  "with --gpus all");
  }
  Driver loaded;
  bool is_complete = true;
#define GLA_NAME(call) #call
#define GLA_FIND(call)                                                                   \
  loaded.call = reinterpret_cast<decltype(loaded.call)>(dlsym(library, GLA_NAME(call))); \
  is_complete &= loaded.call != nullptr;
  GLA_DRIVER_CALLS(GLA_FIND)
#undef GLA_FIND
#undef GLA_NAME

  int version = 0;
  if (is_complete) {
    if (const CUresult result = loaded.cuInit(0)) {
      throw Failure(GLA_UNAVAILABLE, "the NVIDIA driver finds no usable GPU (CUDA error " +
                                         std::to_string(result) +
                                         "); check nvidia-smi and CUDA_VISIBLE_DEVICES");
    }
    loaded.check(loaded.cuDriverGetVersion(&version));
  }
  if (version / 1000 < CUDA_VERSION / 1000) {
    throw Failure(GLA_UNAVAILABLE, "the NVIDIA driver is too old for CUDA " +
                                       std::to_string(CUDA_VERSION / 1000) +
                                       ", which this libgla was built with; upgrade it");
  }
  return loaded;
}

std::string name_of(CUdevice device) {
  char name[256];
  driver().check(driver().cuDeviceGetName(name, sizeof name, device));
  return name;
}

}  // namespace

void Driver::check(CUresult result) const {
  if (result == CUDA_SUCCESS) return;
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    throw Failure(GLA_OUT_OF_MEMORY, "the GPU is out of memory; free some, or lower batch_size");
  }
  const char* text = nullptr;
  cuGetErrorString(result, &text);
  const bool lacks_kernels =
      result == CUDA_ERROR_NO_BINARY_FOR_GPU || result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
  throw Failure(lacks_kernels ? GLA_UNAVAILABLE : GLA_RUNTIME_ERROR,
                "CUDA failed with error " + std::to_string(result) + ": " + (text ? text : "?") +
                    (lacks_kernels ? "; add this GPU to GLA_CUDA_ARCHITECTURES and rebuild" : ""));
}

const Driver& driver() {
  static const Driver loaded = load_driver();
  return loaded;
}

CUdevice find_gpu(int index) {
  const Driver& cu = driver();
  int count = 0, major = 0, minor = 0;
  cu.check(cu.cuDeviceGetCount(&count));
  if (index >= count) {
    throw Failure(GLA_UNAVAILABLE, "there is no GPU " + std::to_string(index) +
                                       "; the driver sees " + std::to_string(count));
  }
  CUdevice device;
  cu.check(cu.cuDeviceGet(&device, index));
  cu.check(cu.cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device));
  cu.check(cu.cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device));
  if (major * 10 + minor < 75) {
    throw Failure(GLA_UNAVAILABLE, "the " + name_of(device) + " is older than sm_75");
  }
  return device;
}

std::string gpu_name(int gpu_index) { return name_of(find_gpu(gpu_index)); }

std::shared_ptr<void> relax_capture_mode() {
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  driver().check(driver().cuThreadExchangeStreamCaptureMode(&mode));
  return {nullptr, [mode](void*) mutable { driver().cuThreadExchangeStreamCaptureMode(&mode); }};
}

}  // namespace gla::capi
