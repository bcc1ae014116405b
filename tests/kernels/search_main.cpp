// Searches a seeded model on every instruction set and prints the tokens, so that builds for other
// CPUs, and builds under sanitizers, can be compared with the ordinary one.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <deque>
#include <random>

#include "cpu/search.h"

// Prints a hash of an int8 product's bits, and whether it is as near the fp32 one as it should be.
static void check_int8_product(const gla::cpu::Isa& isa, const float* weights, const float* values,
                               int rows, int depth, int columns) {
  using namespace gla::cpu;
  Team team(3);
  std::vector<Table<float>> outputs;
  for (const bool quantised : {false, true}) {
    Inputs inputs(isa, quantised, rows, depth);
    for (int row = 0; row < rows; ++row)
      std::copy_n(values + row * depth, depth, inputs.values[row]);
    inputs.finish_rows(team, rows);
    const PackedMatrix matrix(isa, weights, false, quantised, depth,
                              gla::plain_order(isa.lanes, 0, columns));
    matrix.multiply_all(team, inputs, rows, nullptr, outputs.emplace_back(rows, matrix.columns()));
  }
  uint32_t hash = 0;
  double error = 0, size = 0;
  for (int i = 0; i < rows * columns; ++i) {
    const float exact = outputs[0][i / columns][i % columns],
                found = outputs[1][i / columns][i % columns];
    uint32_t bits;
    std::memcpy(&bits, &found, sizeof bits);
    hash = hash * 31 + bits;
    error += (found - exact) * (found - exact), size += exact * exact;
  }
  // Weights have about 64 levels, so a sum is off by about 1.5%.
  std::printf("int8 %s %u\n", std::sqrt(error / size) < 0.025 ? "close" : "far", hash);
}

int main() {
  constexpr int V = 333, F = 5, D = 70, E = 9, H = 67, A = 19, C = 23, B = 35, K = 3, T = 5;
  std::mt19937 random(1);
  std::deque<std::vector<float>> floats;
  std::deque<std::vector<uint16_t>> halves;
  const auto next_half = [&] { return static_cast<uint16_t>((random() & 0x8fff) | 0x3000); };
  const auto vector = [&](int size) {
    for (float& value : floats.emplace_back(size)) value = gla::float_from_half(next_half());
    return floats.back().data();
  };

  constexpr int kRows = 101, kDepth = 1203, kColumns = 70;
  const float *some_weights = vector(kColumns * kDepth), *values = vector(kRows * kDepth);
  for (const gla::cpu::Isa* isa : gla::cpu::supported_isas()) {
    check_int8_product(*isa, some_weights, values, kRows, kDepth, kColumns);
  }

  for (const int half : {0, 1}) {
    const auto matrix = [&](int size) -> const void* {
      if (!half) return vector(size);
      for (uint16_t& value : halves.emplace_back(size)) value = next_half();
      return halves.back().data();
    };
    const gla::FoldedWeights weights = {half,
                                        matrix(V * E),
                                        matrix(4 * H * E),
                                        vector(4 * H),
                                        matrix((A + C) * D),
                                        vector(A),
                                        matrix(4 * H * C),
                                        vector(4 * H),
                                        vector(A),
                                        matrix(8 * H * H),
                                        matrix((V + 4 * H + A) * H),
                                        vector(V)};
    std::vector<uint8_t> banned(V), mask(B * F);
    for (uint8_t& visible : mask) visible = random() % 2;
    const gla::Photos photos = {B, vector(B * F * D), mask.data()};

    for (const gla::cpu::Isa* isa : gla::cpu::supported_isas()) {
      const gla::cpu::PackedModel model(*isa, {V, F, D, E, H, A, C, gla::AttendsTo::kAll}, weights,
                                        {0, 1, banned.data()});
      std::vector<float> scores(B * K), attention(B * K * T * F), word_scores(B * K * T);
      std::vector<int32_t> lengths(B * K), tokens(B * K * T);
      const int32_t prefix[] = {V - 1}, never[] = {2, 100};
      gla::cpu::beam_search(
          model, photos, {K, 1, T, 1, 1, 2, prefix, never}, 3,
          {scores.data(), lengths.data(), tokens.data(), attention.data(), word_scores.data()});
      std::printf("half=%d", half);
      for (const int32_t token : tokens) std::printf(" %d", token);
      std::printf("\n");
    }
  }
}
