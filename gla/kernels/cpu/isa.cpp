#include "isa.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace gla::cpu {

#ifdef GLA_HAS_VNNI
static Isa with_vnni(Isa isa, const char* name, const VnniKernels& kernels) {
  isa.name = name;
  isa.multiply_bytes = kernels.multiply_bytes;
  isa.sum_tile = kernels.sum_tile;
  return isa;
}
#endif

std::vector<const Isa*> supported_isas() {
  std::vector<const Isa*> isas;
#ifdef __x86_64__
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  const bool converts_halves = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
  if (__builtin_cpu_supports("avx512bw")) {
#ifdef GLA_HAS_VNNI
    static const Isa vnni = with_vnni(kAvx512, "avx512-vnni", kAvx512Vnni);
    if (__builtin_cpu_supports("avx512vnni")) isas.push_back(&vnni);
#endif
    isas.push_back(&kAvx512);
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && converts_halves) {
#ifdef GLA_HAS_VNNI
    static const Isa vnni = with_vnni(kAvx2, "avx2-vnni", kAvx2Vnni);
    if (__get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) && (eax & bit_AVXVNNI)) {
      isas.push_back(&vnni);
    }
#endif
    isas.push_back(&kAvx2);
  }
#endif
  isas.push_back(&kPortable);
  return isas;
}

}  // namespace gla::cpu
