// The compiler's own four-lane vectors: NEON on Arm, SSE2 on old x86, plain code elsewhere.
#ifdef __aarch64__
#include <arm_neon.h>
#endif

#include "isa.h"

namespace gla::cpu {
namespace {

using Floats = float __attribute__((vector_size(16)));
using Ints = uint32_t __attribute__((vector_size(16)));
constexpr int kLanes = 4;
constexpr int kTileRows = 3;

inline Floats splat(float value) { return Floats{value, value, value, value}; }

#ifdef __aarch64__
inline Floats multiply_add(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
inline Floats load(const uint16_t* halves) {
  return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(halves)));
}
#else
inline Floats multiply_add(Floats a, Floats b, Floats c) { return a * b + c; }
// For finite halves. Subnormal ones go through an integer, as subnormal floats are slow.
inline Floats load(const uint16_t* halves) {
  using Signed = int32_t __attribute__((vector_size(16)));
  const Ints bits = {halves[0], halves[1], halves[2], halves[3]};
  const Ints magnitude = bits & 0x7fff;
  const Floats tiny =
      __builtin_convertvector(reinterpret_cast<Signed>(magnitude), Floats) * 0x1p-24f;
  const Ints normal = (magnitude << 13) + ((127 - 15) << 23);
  const Ints widened = magnitude < 0x400 ? reinterpret_cast<Ints>(tiny) : normal;
  return reinterpret_cast<Floats>(widened | (bits & 0x8000) << 16);
}
#endif

using Sums = int32_t __attribute__((vector_size(16)));
constexpr int kByteTileRows = 3;
constexpr int kNetworkTileRows = 4;

// In 16-bit lanes, as on x86.
inline Sums add_pairs(Sums pairs, Sums inputs, Sums weights) {
  using Shorts = int16_t __attribute__((vector_size(16)));
  using Pairs = uint16_t __attribute__((vector_size(16)));
  const Pairs even = Pairs(Shorts(Pairs(weights) << 8) >> 8), odd = Pairs(Shorts(weights) >> 8);
  return Sums(Pairs(pairs) + (Pairs(inputs) & 255) * even + (Pairs(inputs) >> 8) * odd);
}

inline Sums multiply_pairs(Sums inputs, Sums weights) { return add_pairs(Sums{}, inputs, weights); }
inline Sums widen_pairs(Sums pairs) { return (Sums(Ints(pairs) << 16) >> 16) + (pairs >> 16); }

#include "isa_body.h"

}  // namespace

const Isa kPortable = {"portable",       kLanes,      multiply,  multiply_bytes,
                       quantise,         update_cell, relevance, finish_logits,
                       kNetworkTileRows, sum_tile,    run_task};

}  // namespace gla::cpu
