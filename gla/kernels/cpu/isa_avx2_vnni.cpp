#include "isa.h"

#ifdef GLA_HAS_VNNI
#include <immintrin.h>

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,avxvnni"))), apply_to = function)
#else
#pragma GCC target("avx2,avxvnni")
#endif

namespace gla::cpu {
namespace {

using Floats = float __attribute__((vector_size(32)));
using Sums = int32_t __attribute__((vector_size(32)));
constexpr int kLanes = 8;
constexpr int kByteTileRows = 3;
constexpr int kNetworkTileRows = 6;

#define GLA_ADDS_QUADS
inline Sums add_quads(Sums sums, Sums inputs, Sums weights) {
  using Raw = __m256i;
  return Sums(_mm256_dpbusd_avx_epi32(Raw(sums), Raw(inputs), Raw(weights)));
}

#include "byte_kernels.h"
#include "byte_tile.h"

}  // namespace

const VnniKernels kAvx2Vnni = {multiply_bytes, sum_tile};

}  // namespace gla::cpu

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
