#ifdef __x86_64__
#include <immintrin.h>

#include "isa.h"

// Set here, not by a flag, so that any build system can compile every file alike.
#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx512f,avx512bw"))), apply_to = function)
#else
#pragma GCC target("avx512f,avx512bw")
#endif

namespace gla::cpu {
namespace {

using Floats = float __attribute__((vector_size(64)));
using Ints = uint32_t __attribute__((vector_size(64)));
constexpr int kLanes = 16;
constexpr int kTileRows = 6;  // 24 sums in 32 registers

inline Floats splat(float value) { return _mm512_set1_ps(value); }
inline Floats multiply_add(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
inline Floats load(const uint16_t* halves) {
  return _mm512_maskz_cvtph_ps(0xffff,
                               _mm256_loadu_si256(reinterpret_cast<const __m256i*>(halves)));
}

using Sums = int32_t __attribute__((vector_size(64)));
constexpr int kByteTileRows = 4;
constexpr int kNetworkTileRows = 12;

inline Sums multiply_pairs(Sums inputs, Sums weights) {
  return Sums(_mm512_maddubs_epi16(__m512i(inputs), __m512i(weights)));
}

inline Sums add_pairs(Sums pairs, Sums inputs, Sums weights) {
  using Raw = __m512i;
  Raw sums = _mm512_add_epi16(Raw(pairs), Raw(multiply_pairs(inputs, weights)));
  asm("" : "+v"(sums));  // or the compiler regroups the sums, and runs out of registers
  return Sums(sums);
}

inline Sums widen_pairs(Sums pairs) {
  return Sums(_mm512_madd_epi16(__m512i(pairs), _mm512_set1_epi16(1)));
}

#include "isa_body.h"

}  // namespace

const Isa kAvx512 = {"avx512",         kLanes,      multiply,  multiply_bytes,
                     quantise,         update_cell, relevance, finish_logits,
                     kNetworkTileRows, sum_tile,    run_task};

}  // namespace gla::cpu

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
