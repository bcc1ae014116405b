#include "isa.h"

#ifdef GLA_HAS_VNNI
#include <immintrin.h>

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx512f,avx512vnni"))), apply_to = function)
#else
#pragma GCC target("avx512f,avx512vnni")
#endif

namespace gla::cpu {
namespace {

using Floats = float __attribute__((vector_size(64)));
using Sums = int32_t __attribute__((vector_size(64)));
constexpr int kLanes = 16;
constexpr int kByteTileRows = 6;  // 24 sums in 32 registers
constexpr int kNetworkTileRows = 12;

#define GLA_ADDS_QUADS
inline Sums add_quads(Sums sums, Sums inputs, Sums weights) {
  using Raw = __m512i;
  return Sums(_mm512_dpbusd_epi32(Raw(sums), Raw(inputs), Raw(weights)));
}

#include "byte_kernels.h"
#include "byte_tile.h"

}  // namespace

const VnniKernels kAvx512Vnni = {multiply_bytes, sum_tile};

}  // namespace gla::cpu

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
