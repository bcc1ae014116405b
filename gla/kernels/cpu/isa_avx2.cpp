#ifdef __x86_64__
#include <immintrin.h>

#include "isa.h"

// Set here, not by a flag, so that any build system can compile every file alike.
#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma,f16c"))), apply_to = function)
#else
#pragma GCC target("avx2,fma,f16c")
#endif

namespace gla::cpu {
namespace {

using Floats = float __attribute__((vector_size(32)));
using Ints = uint32_t __attribute__((vector_size(32)));
constexpr int kLanes = 8;
constexpr int kTileRows = 3;  // 12 sums in 16 registers

inline Floats splat(float value) { return _mm256_set1_ps(value); }
inline Floats multiply_add(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
inline Floats load(const uint16_t* halves) {
  return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(halves)));
}

using Sums = int32_t __attribute__((vector_size(32)));
constexpr int kByteTileRows = 3;
constexpr int kNetworkTileRows = 6;

inline Sums multiply_pairs(Sums inputs, Sums weights) {
  return Sums(_mm256_maddubs_epi16(__m256i(inputs), __m256i(weights)));
}

inline Sums add_pairs(Sums pairs, Sums inputs, Sums weights) {
  // Left to itself, the compiler makes products early and then has no registers for the sums.
  Sums products;
  asm volatile("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0"
               : "+x"(pairs), "=&x"(products)
               : "x"(inputs), "xm"(weights));
  return pairs;
}

inline Sums widen_pairs(Sums pairs) {
  return Sums(_mm256_madd_epi16(__m256i(pairs), _mm256_set1_epi16(1)));
}

#include "isa_body.h"

}  // namespace

const Isa kAvx2 = {"avx2",           kLanes,      multiply,  multiply_bytes,
                   quantise,         update_cell, relevance, finish_logits,
                   kNetworkTileRows, sum_tile,    run_task};

}  // namespace gla::cpu

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
