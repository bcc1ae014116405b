// Runs fused networks with no Python. For each FILE it reads FILE.in, and writes FILE.ISA for each
// instruction set. With GLA_EMULATED, those include the ones built on emulated/immintrin.h.
#include <cstdio>
#include <fstream>
#include <iterator>
#include <random>
#include <stdexcept>
#include <string>

#include "cpu/network.h"

using namespace gla::cpu;

static std::vector<Isa> instruction_sets() {
  std::vector<Isa> isas;
  for (const Isa* isa : supported_isas()) isas.push_back(*isa);
#ifdef GLA_EMULATED
  const auto add = [&](Isa isa, const char* name, const VnniKernels* vnni) {
    isa.name = name;
    if (vnni) isa.sum_tile = vnni->sum_tile, isa.multiply_bytes = vnni->multiply_bytes;
    isas.push_back(isa);
  };
  add(kAvx512, "emulated-avx512", nullptr);
  add(kAvx512, "emulated-avx512-vnni", &kAvx512Vnni);
  if (__builtin_cpu_supports("avx2")) add(kAvx2, "emulated-avx2-vnni", &kAvx2Vnni);
#endif
  return isas;
}

static std::string read(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

static void write(const std::string& path, const void* data, size_t bytes) {
  std::ofstream(path, std::ios::binary).write(static_cast<const char*>(data), bytes);
}

// Every photo has the same inputs, which are zeros past the end of `given`.
static std::vector<std::vector<float>> run(const Network& network, const std::string& given,
                                           int photos, int threads) {
  std::vector<std::vector<float>> sources, results;
  std::vector<const float*> inputs;
  std::vector<float*> outputs;
  for (int photo = 0; photo < photos; ++photo) {
    size_t at = 0;
    for (const Matrix& matrix : network.inputs()) {
      auto& source = sources.emplace_back(matrix.rows * matrix.columns);
      at += given.copy(reinterpret_cast<char*>(source.data()), source.size() * sizeof(float), at);
      inputs.push_back(source.data());
    }
    for (const Matrix& matrix : network.outputs()) {
      outputs.push_back(results.emplace_back(matrix.rows * matrix.columns).data());
    }
  }
  network.run(photos, inputs.data(), outputs.data(), threads);
  return results;
}

// Changes each number that describes the network. The result is refused, or runs within bounds.
static int damage(const std::string& path) {
  const std::string whole = read(path), changed = path + ".damaged";
  const NetworkFile sound(path.c_str());
  const size_t end = sizeof(NetworkHeader) + sizeof(Operation) * sound.operations.size() +
                     sizeof(Matrix) * (sound.inputs.size() + sound.outputs.size());
  int refused = 0;
  for (size_t at = offsetof(NetworkHeader, inputs); at < end; at += sizeof(int32_t)) {
    for (const uint32_t change : {1u, ~0u, 64u, 1u << 30, 1u << 31}) {
      std::string bytes = whole;
      *reinterpret_cast<uint32_t*>(&bytes[at]) += change;
      write(changed, bytes.data(), bytes.size());
      try {
        run(Network(*supported_isas().back(), changed.c_str()), "", 1, 1);
      } catch (const std::runtime_error&) {
        ++refused;
      }
    }
  }
  return refused;
}

// The decoder's int8 product, which shares its instructions with the network's, against plain sums.
static bool sums_the_decoders_bytes(const Isa& isa, int rows) {
  constexpr int kSteps = 70, kDepth = kSteps * kByteStep;
  const int width = isa.panel_width();
  std::mt19937 random(rows);
  std::vector<int8_t> panel(kDepth * width + kFetchSlack);
  std::vector<uint8_t> inputs(rows * kDepth);
  for (int8_t& weight : panel) weight = random() % 65 - 32;
  for (uint8_t& input : inputs) input = random();
  const std::vector<float> ones(width, 1);
  const std::vector<ByteRange> ranges(rows, {0, 1});
  std::vector<float> found(rows * width), expected(rows * width);
  isa.multiply_bytes({panel.data(), ones.data(), ones.data(), kSteps, inputs.data(), kDepth,
                      ranges.data(), rows, found.data(), static_cast<size_t>(width)});
  for (int i = 0; i < kDepth * width; ++i) {
    const int vector = i / (4 * isa.lanes), input = vector / 8 * kByteStep + vector % 2 * 4 + i % 4;
    const int column = vector / 2 % 4 * isa.lanes + i / 4 % isa.lanes;
    for (int row = 0; row < rows; ++row) {
      expected[row * width + column] += panel[i] * inputs[row * kDepth + input];
    }
  }
  return found == expected;
}

int main(int count, char** arguments) {
  for (const Isa& isa : instruction_sets()) {
    if (!sums_the_decoders_bytes(isa, 2) || !sums_the_decoders_bytes(isa, 11)) return 2;
  }
  const bool damages = arguments[1] == std::string("--damage");
  for (int i = 1 + damages; i < count; ++i) {
    const std::string path = arguments[i];
    if (damages) {
      std::printf("%d\n", damage(path));
      continue;
    }
    for (const Isa& isa : instruction_sets()) {
      const Network network(isa, path.c_str());
      // Two photos have a thread each, and the third is shared.
      const auto results = run(network, read(path + ".in"), 3, 2);
      const size_t outputs = network.outputs().size();
      for (size_t result = outputs; result < results.size(); ++result) {
        if (results[result] != results[result - outputs]) return 1;
      }
      write(path + "." + isa.name, results[0].data(), results[0].size() * sizeof(float));
    }
  }
}
