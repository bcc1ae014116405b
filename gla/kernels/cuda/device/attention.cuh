// Attention over a photo's features. It is computed a step ahead, by the kernel that opens rows.
#pragma once

#include "cell.cuh"

namespace gla::cuda {

// The weights depend only on the parent, so its children share them.
__device__ inline int attention_row(Row row) { return row.parent < 0 ? row.photo : row.parent; }

__device__ inline float* attention_of(const StepArguments& s, int step, int attention_row) {
  return s.attention + (Index{step} * row_capacity(s) + attention_row) * s.features;
}

// By a whole warp: one feature's score, before the softmax.
__device__ inline void score_feature(const StepArguments& s, int step, Row row, int feature) {
  const int stride = s.query_panels * kPanel, feature_row = row.photo * s.features + feature;
  float score = -infinity();
  if (s.visible[feature_row]) {
    const float* key = s.keys + Index{feature_row} * stride;
    const float* query = s.queries + Index{max(row.parent, 0)} * stride;
    float sum = 0;
#pragma unroll 8
    for (int i = lane_index(); i < s.attention_width; i += 32) {
      sum += s.attention_score[i] * hyperbolic_tangent(key[i] + (row.parent < 0 ? 0.f : query[i]));
    }
    score = sum_over<32>(sum);
  }
  if (lane_index() == 0) attention_of(s, step, attention_row(row))[feature] = score;
}

// By a whole warp, after a barrier: the softmax of a row's scores, in place.
__device__ inline void normalise_attention(const StepArguments& s, int step, Row row) {
  float* weights = attention_of(s, step, attention_row(row));
  float largest = -infinity(), sum = 0;
#pragma unroll 1
  for (int i = lane_index(); i < s.features; i += 32) largest = fmaxf(largest, weights[i]);
  largest = largest_over<32>(largest);
#pragma unroll 1
  for (int i = lane_index(); i < s.features; i += 32)
    sum += weights[i] = expf(weights[i] - largest);
  sum = sum_over<32>(sum);
#pragma unroll 1
  for (int i = lane_index(); i < s.features; i += 32) weights[i] /= sum;
}

}  // namespace gla::cuda
