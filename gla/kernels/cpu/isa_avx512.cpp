#ifdef __x86_64__
#include <immintrin.h>

#include "isa.h"

// Set here, not by a flag, so that any build system can compile every file alike.
#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx512f"))), apply_to = function)
#else
#pragma GCC target("avx512f")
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

#include "vector_kernels.h"

}  // namespace

const Isa kAvx512 = {"avx512", kLanes, multiply, update_cell, relevance, finish_logits};

}  // namespace gla::cpu

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
