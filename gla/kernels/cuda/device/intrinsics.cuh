// The only PTX in the kernels. With it they need no CUDA header, so NVRTC alone compiles them.
#pragma once

#ifdef __CUDACC__
__device__ inline unsigned short half_from_float(float value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

__device__ inline void mma_m16n8k8(float (&sums)[4], unsigned a0, unsigned a1, unsigned b) {
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a0), "r"(a1), "r"(b));
}

__device__ inline void mma_m16n8k16(float (&sums)[4], const uint4& a, unsigned b0, unsigned b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

__device__ inline void copy_async(uint4* to_shared, const uint4* from_global) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
               :
               : "r"(static_cast<unsigned>(__cvta_generic_to_shared(to_shared))),
                 "l"(__cvta_generic_to_global(from_global))
               : "memory");
}

// Closes a group of this thread's copies, which may be empty.
__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" : : : "memory"); }

// Waits for all but this thread's newest kPending groups.
template <int kPending>
__device__ void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" : : "n"(kPending) : "memory");
}

__device__ inline void prefetch(const void* from_global) {
  asm volatile("prefetch.global.L2 [%0];" : : "l"(__cvta_generic_to_global(from_global)));
}

// Waits until the launch before has ended and its writes can be seen, then lets the next begin.
// Both do nothing unless the graph's edges are programmatic.
__device__ inline void follow_previous_launch() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" : : : "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}
#endif

constexpr bool kHasAsyncCopies = __CUDA_ARCH__ >= 800;

// sums [16, 8] += a [16, 16] * b [16, 8], across the warp, in fp16 with fp32 accumulation.
__device__ inline void mma(float (&sums)[4], const uint4& a, unsigned b0, unsigned b1) {
#if __CUDA_ARCH__ >= 800
  mma_m16n8k16(sums, a, b0, b1);
#else
  mma_m16n8k8(sums, a.x, a.y, b0);
  mma_m16n8k8(sums, a.z, a.w, b1);
#endif
}
