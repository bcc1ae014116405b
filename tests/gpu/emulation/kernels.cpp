// The real kernel source on the CPU, as a library that the stand-in driver launches from.
#include "cuda_threads.h"
// The header above must come first.
#include "kernels.cu"

template <typename Arguments>
static const char* run_grid(void* entry, unsigned x, unsigned y, const void* bytes, size_t size) {
  Arguments arguments;
  if (size != sizeof arguments) return "the arguments have the wrong size";
  std::memcpy(&arguments, bytes, size);
  emulation::kernel = [&] { reinterpret_cast<void (*)(Arguments)>(entry)(arguments); };
  static unsigned launches = 0;
  const bool backwards = ++launches % 2;
  for (unsigned i = 0; i < x * y; ++i) {
    const unsigned block = backwards ? x * y - 1 - i : i;
    blockIdx = {block % x, block / x};
    if (!emulation::run_block((i + launches) % 2)) return "threads diverged at a barrier";
  }
  return nullptr;
}

// Returns null, or what went wrong.
extern "C" __global__ const char* emulate_launch(const char* name, void* entry, unsigned x,
                                                 unsigned y, unsigned threads, const void* bytes,
                                                 size_t size) {
  blockDim = {threads, 1};
  const auto run =
      std::strstr(name, "gla_product_") ? run_grid<ProductArguments> : run_grid<StepArguments>;
  return run(entry, x, y, bytes, size);
}
