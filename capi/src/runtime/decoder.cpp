#include "runtime/decoder.h"

#include <algorithm>
#include <cmath>

#include "kernels/cpu/search.h"

namespace gla::capi {
namespace {

class CpuDecoder : public Decoder {
 public:
  CpuDecoder(const Manifest& manifest, const FoldedWeights& weights, const Tokens& tokens,
             int threads)
      : model_(*cpu::supported_isas().front(), manifest.shape, weights, tokens,
               manifest.is_quantised()),
        threads_(threads) {}

  std::string name() const override { return std::string("fused-") + model_.isa.name; }

  Beams search(const Photos& photos, const SearchOptions& options) override {
    const BeamsLayout layout =
        beams_layout(model_.shape, photos.count, options.beam, options.max_length);
    block_.assign(layout.bytes(), 0);
    const Beams beams = layout.at(block_.data());
    std::fill_n(beams.scores, layout.slots, -INFINITY);
    cpu::beam_search(model_, photos, options, threads_, beams);
    return beams;
  }

 private:
  const cpu::PackedModel model_;
  const int threads_;
  std::vector<char> block_;
};

}  // namespace

std::unique_ptr<Decoder> open_cpu_decoder(const Manifest& manifest, const FoldedWeights& weights,
                                          const Tokens& tokens, int threads) {
  return std::make_unique<CpuDecoder>(manifest, weights, tokens, threads);
}

}  // namespace gla::capi
