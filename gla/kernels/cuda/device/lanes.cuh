// Reductions over groups of lanes. All 32 lanes of a warp must make each call.
#pragma once

#include "arguments.h"

namespace gla::cuda {

constexpr unsigned kAllLanes = 0xffffffffu;

__device__ inline int thread_index() { return threadIdx.x; }
__device__ inline int lane_index() { return threadIdx.x % 32; }
__device__ inline int warp_index() { return threadIdx.x / 32; }
__device__ inline int thread_count() { return blockDim.x; }
__device__ inline int warp_count() { return blockDim.x / 32; }

__device__ inline float infinity() { return __int_as_float(0x7f800000); }

template <int kLanes>
__device__ float sum_over(float value) {
#pragma unroll
  for (int far = kLanes / 2; far > 0; far /= 2) value += __shfl_xor_sync(kAllLanes, value, far);
  return value;
}

template <int kLanes>
__device__ float largest_over(float value) {
#pragma unroll
  for (int far = kLanes / 2; far > 0; far /= 2) {
    value = fmaxf(value, __shfl_xor_sync(kAllLanes, value, far));
  }
  return value;
}

// The higher value, or in a tie the lower index. NaN neither beats nor is beaten.
__device__ inline bool beats(Candidate a, Candidate b) {
  return a.value > b.value || (a.value == b.value && a.index < b.index);
}

__device__ inline Candidate no_candidate() { return {-infinity(), 0}; }

// Calls found(rank, candidate) in every lane for the best `wanted` of all that the lanes own.
// Each round takes the best that the last winner beats, so nothing is sorted or stored.
template <int kLanes, int kEach, typename Found>
__device__ void for_each_best(int wanted, const Candidate (&own)[kEach], Found found) {
  Candidate last = {infinity(), -1};
#pragma unroll 1
  for (int rank = 0; rank < wanted; ++rank) {
    Candidate best = no_candidate();
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      if (beats(last, own[i]) && beats(own[i], best)) best = own[i];
    }
#pragma unroll
    for (int far = kLanes / 2; far > 0; far /= 2) {
      const Candidate other = {__shfl_xor_sync(kAllLanes, best.value, far),
                               __shfl_xor_sync(kAllLanes, best.index, far)};
      if (beats(other, best)) best = other;
    }
    found(rank, best);
    last = best;
  }
}

// The warp's best candidate in lane 0, its second in lane 1, and none from lane `wanted` on.
template <int kEach>
__device__ Candidate ranked_by_lane(int wanted, const Candidate (&own)[kEach]) {
  Candidate of_lane = no_candidate();
  for_each_best<32>(wanted, own, [&](int rank, Candidate best) {
    if (rank == lane_index()) of_lane = best;
  });
  return of_lane;
}

}  // namespace gla::cuda
