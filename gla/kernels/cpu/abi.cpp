// The CPU decoder's calls for ctypes. Those that can fail return null or a message.
#include "../core/abi.h"

#include <map>
#include <string>

#include "search.h"

using gla::cpu::PackedModel;

// The size of a struct of core/model.h, so that native.py can check its copy. 0 if there is none.
GLA_NATIVE int gla_struct_size(const char* name) {
  std::map<std::string, int> sizes = {
      {"Shape", sizeof(gla::Shape)},    {"FoldedWeights", sizeof(gla::FoldedWeights)},
      {"Tokens", sizeof(gla::Tokens)},  {"Photos", sizeof(gla::Photos)},
      {"Beams", sizeof(gla::Beams)},    {"SearchOptions", sizeof(gla::SearchOptions)},
      {"Forcing", sizeof(gla::Forcing)}};
  return sizes[name];
}

// The name of the index-th fastest instruction set of this CPU, or null past the last.
GLA_NATIVE const char* gla_cpu_isa(size_t index) {
  const auto isas = gla::cpu::supported_isas();
  return index < isas.size() ? isas[index]->name : nullptr;
}

GLA_NATIVE const char* gla_cpu_open(size_t isa, const gla::Shape* shape,
                                    const gla::FoldedWeights* weights, const gla::Tokens* tokens,
                                    int quantised, PackedModel** model) {
  return gla::guarded([&] {
    *model =
        new PackedModel(*gla::cpu::supported_isas().at(isa), *shape, *weights, *tokens, quantised);
  });
}

GLA_NATIVE void gla_cpu_close(PackedModel* model) { delete model; }

GLA_NATIVE const char* gla_cpu_search(const PackedModel* model, const gla::Photos* photos,
                                      const gla::SearchOptions* options, int threads,
                                      const gla::Beams* beams) {
  return gla::guarded([&] { gla::cpu::beam_search(*model, *photos, *options, threads, *beams); });
}

GLA_NATIVE const char* gla_cpu_force(const PackedModel* model, const gla::Photos* photos,
                                     const gla::Forcing* forcing, int threads) {
  return gla::guarded([&] { gla::cpu::teacher_force(*model, *photos, *forcing, threads); });
}
