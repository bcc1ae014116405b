// The real kernel source on the CPU, as a library that the stand-in driver launches from.
#include "cuda_threads.h"
// The header above must come first.
#include "kernels.cu"

static bool is_product(const char* name) { return std::strstr(name, "gla_product_"); }

template <typename Arguments>
static const char* run_grid(void* entry, unsigned x, unsigned y, const void* bytes) {
  Arguments arguments;
  std::memcpy(&arguments, bytes, sizeof arguments);
  emulation::kernel = [&] { reinterpret_cast<void (*)(Arguments)>(entry)(arguments); };
  static unsigned launches = 0;
  const bool backwards = ++launches % 2;
  for (unsigned i = 0; i < x * y; ++i) {
    const unsigned block = backwards ? x * y - 1 - i : i;
    blockIdx = {block % x, block / x};
    emulation::followers = 0;
    if (!emulation::run_block((i + launches) % 2)) return "threads diverged at a barrier";
    if (emulation::followers != blockDim.x) return "a thread never waited for the launch before";
  }
  return nullptr;
}

extern "C" __global__ size_t emulated_argument_bytes(const char* name) {
  return is_product(name) ? sizeof(ProductArguments) : sizeof(StepArguments);
}

// Returns null, or what went wrong.
extern "C" __global__ const char* emulate_launch(const char* name, void* entry, unsigned x,
                                                 unsigned y, unsigned threads, const void* bytes) {
  blockDim = {threads, 1};
  const auto run = is_product(name) ? run_grid<ProductArguments> : run_grid<StepArguments>;
  return run(entry, x, y, bytes);
}
