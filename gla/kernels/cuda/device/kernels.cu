// The entry points. Each takes one struct, so shapes are arguments and one cubin serves any model.
// No block waits for another inside a launch.
#include "beam.cuh"
#include "products.cuh"

using gla::cuda::Opening;
using gla::cuda::ProductArguments;
using gla::cuda::Selection;
using gla::cuda::StepArguments;
using gla::cuda::Tile;
namespace device = gla::cuda;

#define GLA_KERNEL(threads, blocks) extern "C" __global__ __launch_bounds__(threads, blocks) void

#define GLA_TILED_KERNELS(suffix, half, rows)                            \
  GLA_KERNEL(device::kTileThreads, 2)                                    \
  gla_product_##suffix(const __grid_constant__ ProductArguments p) {     \
    __shared__ Tile<rows> tile;                                          \
    device::product<half, rows>(p, tile);                                \
  }                                                                      \
  GLA_KERNEL(device::kTileThreads, 2)                                    \
  gla_attention_lstm_##suffix(const __grid_constant__ StepArguments s) { \
    __shared__ Tile<rows> tile;                                          \
    __shared__ float attention[device::kFusedAttentionLimit];            \
    device::attention_lstm<half, rows>(s, tile, attention);              \
  }                                                                      \
  GLA_KERNEL(device::kTileThreads, 2)                                    \
  gla_vocabulary_##suffix(const __grid_constant__ StepArguments s) {     \
    __shared__ Tile<rows> tile;                                          \
    device::vocabulary<half, rows>(s, tile);                             \
  }

GLA_TILED_KERNELS(fp16_few, true, device::kFewRows)
GLA_TILED_KERNELS(fp16_many, true, device::kManyRows)
GLA_TILED_KERNELS(fp32_few, false, device::kFewRows)
GLA_TILED_KERNELS(fp32_many, false, device::kManyRows)

GLA_KERNEL(device::kTileThreads, 1) gla_reset(const __grid_constant__ StepArguments s) {
  device::reset(s);
}

GLA_KERNEL(device::kTileThreads, 1) gla_load_features(const __grid_constant__ StepArguments s) {
  device::load_features(s);
}

GLA_KERNEL(device::kPhotoThreads, 1) gla_start(const __grid_constant__ StepArguments s) {
  __shared__ Opening opening;
  device::start(s, opening);
}

GLA_KERNEL(device::kPhotoThreads, 1) gla_select(const __grid_constant__ StepArguments s) {
  __shared__ Selection selection;
  device::select(s, selection);
}

GLA_KERNEL(device::kPhotoThreads, 1) gla_force(const __grid_constant__ StepArguments s) {
  __shared__ Opening opening;
  device::force(s, opening);
}

GLA_KERNEL(device::kPhotoThreads, 1) gla_backtrack(const __grid_constant__ StepArguments s) {
  device::backtrack(s);
}
