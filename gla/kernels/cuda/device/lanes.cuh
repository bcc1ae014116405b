// Reductions over groups of lanes. All 32 lanes of a warp must make each call.
#pragma once

#include "arguments.h"

namespace gla::cuda {

constexpr unsigned kAllLanes = 0xffffffffu;

__device__ inline int thread_index() { return threadIdx.x; }
__device__ inline int lane_index() { return threadIdx.x % 32; }
__device__ inline int warp_index() { return threadIdx.x / 32; }
__device__ inline int thread_count() { return blockDim.x; }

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

// Calls found(rank, candidate) in every lane for the best `wanted` of candidate_at(0 .. count).
// Each round takes the best that the last winner beats, so nothing is sorted or stored.
template <int kLanes, typename CandidateAt, typename Found>
__device__ void for_each_best(int wanted, int count, CandidateAt candidate_at, Found found) {
  Candidate last = {infinity(), -1};
  for (int rank = 0; rank < wanted; ++rank) {
    Candidate best = {-infinity(), 0};
    for (int i = lane_index() % kLanes; i < count; i += kLanes) {
      const Candidate candidate = candidate_at(i);
      if (beats(last, candidate) && beats(candidate, best)) best = candidate;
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

}  // namespace gla::cuda
