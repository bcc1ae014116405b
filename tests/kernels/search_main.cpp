// Searches a seeded model on every instruction set and prints the tokens, so that builds for other
// CPUs, and builds under sanitizers, can be compared with the ordinary one.
#include <cstdio>
#include <deque>
#include <random>

#include "cpu/search.h"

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
                                        {0, 1, banned.data()}, 3);
      std::vector<float> scores(B * K), attention(B * K * T * F);
      std::vector<int32_t> lengths(B * K), tokens(B * K * T);
      gla::cpu::beam_search(model, photos, {K, 1, T}, 3,
                            {scores.data(), lengths.data(), tokens.data(), attention.data()});
      std::printf("half=%d", half);
      for (const int32_t token : tokens) std::printf(" %d", token);
      std::printf("\n");
    }
  }
}
