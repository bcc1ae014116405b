// Stands in for the AVX-512 and VNNI intrinsics that the kernels use, lane by lane, so that their
// sources run on any processor.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "core/model.h"

using __m256i = long long __attribute__((vector_size(32)));
using __m512i = long long __attribute__((vector_size(64)));
using __m512 = float __attribute__((vector_size(64)));

namespace {

template <typename Lane, typename Vector>
Lane lane_of(const Vector& vector, int index) {
  Lane lane;
  std::memcpy(&lane, reinterpret_cast<const char*>(&vector) + index * sizeof lane, sizeof lane);
  return lane;
}

template <typename Vector, typename Lane, typename Make>
Vector from_lanes(Make make) {
  Lane lanes[sizeof(Vector) / sizeof(Lane)];
  for (size_t i = 0; i < std::size(lanes); ++i) lanes[i] = static_cast<Lane>(make(i));
  Vector vector;
  std::memcpy(&vector, lanes, sizeof vector);
  return vector;
}

template <typename Left, typename Right, typename Vector>
int64_t dot(const Vector& a, const Vector& b, int first, int count) {
  int64_t sum = 0;
  for (int i = first; i < first + count; ++i) sum += lane_of<Left>(a, i) * lane_of<Right>(b, i);
  return sum;
}

template <typename Vector>
Vector dpbusd(Vector sums, Vector a, Vector b) {
  return from_lanes<Vector, int32_t>(
      [&](int i) { return lane_of<int32_t>(sums, i) + dot<uint8_t, int8_t>(a, b, 4 * i, 4); });
}

inline __m256i _mm256_dpbusd_avx_epi32(__m256i sums, __m256i a, __m256i b) {
  return dpbusd(sums, a, b);
}

inline __m512i _mm512_dpbusd_epi32(__m512i sums, __m512i a, __m512i b) {
  return dpbusd(sums, a, b);
}

inline __m512i _mm512_maddubs_epi16(__m512i a, __m512i b) {
  return from_lanes<__m512i, int16_t>([&](int i) {
    return std::clamp<int64_t>(dot<uint8_t, int8_t>(a, b, 2 * i, 2), INT16_MIN, INT16_MAX);
  });
}

inline __m512i _mm512_madd_epi16(__m512i a, __m512i b) {
  return from_lanes<__m512i, int32_t>([&](int i) { return dot<int16_t, int16_t>(a, b, 2 * i, 2); });
}

inline __m512i _mm512_add_epi16(__m512i a, __m512i b) {
  return from_lanes<__m512i, int16_t>(
      [&](int i) { return lane_of<int16_t>(a, i) + lane_of<int16_t>(b, i); });
}

inline __m512i _mm512_set1_epi16(int16_t value) {
  return from_lanes<__m512i, int16_t>([&](int) { return value; });
}

inline __m512 _mm512_set1_ps(float value) {
  return from_lanes<__m512, float>([&](int) { return value; });
}

inline __m512 _mm512_fmadd_ps(__m512 a, __m512 b, __m512 c) {
  return from_lanes<__m512, float>([&](int i) { return std::fma(a[i], b[i], c[i]); });
}

inline __m256i _mm256_loadu_si256(const __m256i* from) {
  __m256i vector;
  std::memcpy(&vector, static_cast<const void*>(from), sizeof vector);
  return vector;
}

inline __m512 _mm512_maskz_cvtph_ps(uint16_t mask, __m256i halves) {
  return from_lanes<__m512, float>([&](int i) {
    return mask >> i & 1 ? gla::float_from_half(lane_of<uint16_t>(halves, i)) : 0;
  });
}

}  // namespace
