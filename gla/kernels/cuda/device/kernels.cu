// The entry points. Each takes one struct, so shapes are arguments and one cubin serves any model.
// No block waits for another inside a launch. Each begins by following the launch before, since
// under programmatic dependent launch nothing that a search writes may be touched until then.
#include "beam.cuh"
#include "products.cuh"

using gla::cuda::Opening;
using gla::cuda::ProductArguments;
using gla::cuda::Selection;
using gla::cuda::StepArguments;
using gla::cuda::Tile;
namespace device = gla::cuda;

#define GLA_KERNEL(threads, blocks) extern "C" __global__ __launch_bounds__(threads, blocks) void

// An SM of sm_75 has shared memory for only one tile.
#define GLA_TILED_KERNEL GLA_KERNEL(device::kTileThreads, __CUDA_ARCH__ >= 800 ? 2 : 1)

#define GLA_TILED_KERNELS(suffix, half, rows)                                             \
  GLA_TILED_KERNEL gla_product_##suffix(const __grid_constant__ ProductArguments p) {     \
    __shared__ Tile tile;                                                                 \
    follow_previous_launch();                                                             \
    device::product<half, rows>(p, tile);                                                 \
  }                                                                                       \
  GLA_TILED_KERNEL gla_attention_lstm_##suffix(const __grid_constant__ StepArguments s) { \
    __shared__ Tile tile;                                                                 \
    if (s.prefetches) device::prefetch_panel<half>(s.from_layer1, s.h1.depth);            \
    follow_previous_launch();                                                             \
    device::attention_lstm<half, rows>(s, tile);                                          \
  }                                                                                       \
  GLA_TILED_KERNEL gla_vocabulary_##suffix(const __grid_constant__ StepArguments s) {     \
    __shared__ Tile tile;                                                                 \
    if (s.prefetches) device::prefetch_panel<half>(s.from_layer2, s.h2.depth);            \
    follow_previous_launch();                                                             \
    device::vocabulary<half, rows>(s, tile);                                              \
  }

GLA_TILED_KERNELS(fp16_few, true, device::kFewRows)
GLA_TILED_KERNELS(fp16_many, true, device::kManyRows)
GLA_TILED_KERNELS(fp32_few, false, device::kFewRows)
GLA_TILED_KERNELS(fp32_many, false, device::kManyRows)

GLA_KERNEL(device::kTileThreads, 1) gla_reset(const __grid_constant__ StepArguments s) {
  follow_previous_launch();
  device::reset(s);
}

GLA_KERNEL(device::kTileThreads, 1) gla_load_features(const __grid_constant__ StepArguments s) {
  follow_previous_launch();
  device::load_features(s);
}

GLA_KERNEL(device::kPhotoThreads, 1) gla_start(const __grid_constant__ StepArguments s) {
  __shared__ Opening opening;
  follow_previous_launch();
  device::start(s, opening);
}

GLA_KERNEL(device::kPhotoThreads, 1) gla_select(const __grid_constant__ StepArguments s) {
  __shared__ Selection selection;
  follow_previous_launch();
  device::select(s, selection);
}

GLA_KERNEL(device::kPhotoThreads, 1) gla_force(const __grid_constant__ StepArguments s) {
  __shared__ Opening opening;
  follow_previous_launch();
  device::force(s, opening);
}

GLA_KERNEL(device::kPhotoThreads, 1) gla_backtrack(const __grid_constant__ StepArguments s) {
  follow_previous_launch();
  device::backtrack(s);
}
