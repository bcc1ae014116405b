#include "isa.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace gla::cpu {

std::vector<const Isa*> supported_isas() {
  std::vector<const Isa*> isas;
#ifdef __x86_64__
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  const bool converts_halves = __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
  if (__builtin_cpu_supports("avx512f")) isas.push_back(&kAvx512);
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && converts_halves) {
    isas.push_back(&kAvx2);
  }
#endif
  isas.push_back(&kPortable);
  return isas;
}

}  // namespace gla::cpu
