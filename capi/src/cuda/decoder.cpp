// The fused CUDA decoder: a whole search is one graph launch and one copy back to the host.
#include <algorithm>
#include <cstring>
#include <list>
#include <optional>

#include "cuda/launcher.h"
#include "runtime/gpu.h"

namespace gla::capi {
namespace {

constexpr size_t kMostGraphs = 64;

struct Capacity {
  int photos, beam, steps;
};

struct Graph {
  int photos;
  std::vector<int32_t> options;  // their key
  GpuOwned<CUgraphExec> executable;
};

// All that searches up to a capacity use, and the graphs that point into it.
struct Buffers {
  Buffers(const cuda::Model& model, const Shape& shape, Capacity most, CUstream stream)
      : capacity(most),
        pool(stream),
        workspace(model, most.photos, most.beam, most.steps, pool.memory()),
        features(pool.mirror(sizeof(float) * most.photos * shape.features * shape.feature_width)),
        mask(pool.mirror(most.photos * shape.features)),
        banned(pool.mirror(sizeof(int32_t) * shape.words)),
        beams(pool.mirror(beams_layout(shape, most.photos, most.beam, most.steps).bytes())) {}

  const Capacity capacity;
  Pool pool;
  const cuda::Workspace workspace;
  const Mirror features, mask, banned, beams;
  std::list<Graph> graphs;  // the last used first
};

// Memory grows to the largest search yet, and is then reused. The context must be current.
class Searcher {
 public:
  Searcher(const Shape& shape, const FoldedWeights& weights, const Tokens& tokens)
      : shape_(shape), weights_(launcher_.stream()) {
    Pool scratch(launcher_.stream());
    model_.emplace(shape, weights, tokens, launcher_.uses_dependent_launch(), weights_.memory(),
                   scratch.memory());
    launcher_.run(model_->load_plan());
    wait();
  }

  Beams search(const Photos& photos, const SearchOptions& options) {
    const Driver& cu = driver();
    reserve({photos.count, options.beam, options.max_length});
    const size_t rows = photos.count * shape_.features;
    const BeamsLayout layout = beams_layout(shape_, photos.count, options.beam, options.max_length);
    const CUgraphExec graph = graph_of(photos.count, options, layout);
    const Mirror& beams = buffers_->beams;

    upload(buffers_->features, photos.features, sizeof(float) * rows * shape_.feature_width);
    upload(buffers_->mask, photos.mask, rows);
    if (options.banned_count) {
      upload(buffers_->banned, options.banned, sizeof(int32_t) * options.banned_count);
    }
    cu.check(cu.cuGraphLaunch(graph, launcher_.stream()));
    cu.check(cu.cuMemcpyDtoHAsync(beams.host, address_of(beams.device), layout.bytes(),
                                  launcher_.stream()));
    wait();
    return layout.at(beams.host);
  }

 private:
  void wait() { driver().check(driver().cuStreamSynchronize(launcher_.stream())); }

  void upload(const Mirror& target, const void* source, size_t bytes) {
    std::memcpy(target.host, source, bytes);
    driver().check(driver().cuMemcpyHtoDAsync(address_of(target.device), target.host, bytes,
                                              launcher_.stream()));
  }

  void reserve(Capacity needed) {
    if (buffers_) {
      const Capacity held = buffers_->capacity;
      if (needed.photos <= held.photos && needed.beam <= held.beam && needed.steps <= held.steps) {
        return;
      }
      needed = {std::max(needed.photos, held.photos), std::max(needed.beam, held.beam),
                std::max(needed.steps, held.steps)};
    }
    buffers_.emplace(*model_, shape_, needed, launcher_.stream());  // frees the old ones first
  }

  CUgraphExec graph_of(int photos, const SearchOptions& options, const BeamsLayout& layout) {
    const std::vector<int32_t> key = options.key();
    std::list<Graph>& graphs = buffers_->graphs;
    const auto found = std::find_if(graphs.begin(), graphs.end(), [&](const Graph& graph) {
      return graph.photos == photos && graph.options == key;
    });
    if (found != graphs.end()) {
      graphs.splice(graphs.begin(), graphs, found);
    } else {
      if (graphs.size() == kMostGraphs) graphs.pop_back();
      const Photos inputs = {photos, static_cast<const float*>(buffers_->features.device),
                             static_cast<const uint8_t*>(buffers_->mask.device)};
      const auto* banned = static_cast<const int32_t*>(buffers_->banned.device);
      const cuda::Plan plan =
          buffers_->workspace.search(inputs, options, banned, layout.at(buffers_->beams.device));
      graphs.push_front({photos, key, launcher_.make_graph(plan)});
    }
    return graphs.front().executable.get();
  }

  const Shape shape_;
  Launcher launcher_;
  Pool weights_;
  std::optional<cuda::Model> model_;
  std::optional<Buffers> buffers_;
};

class CudaDecoder : public Decoder {
 public:
  CudaDecoder(const Shape& shape, const FoldedWeights& weights, const Tokens& tokens, int gpu_index)
      : context_(gpu_index) {
    const auto relaxed = relax_capture_mode();
    const auto current = context_.enter();
    searcher_ = std::make_unique<Searcher>(shape, weights, tokens);
  }

  ~CudaDecoder() override {
    try {
      const auto relaxed = relax_capture_mode();
      const auto current = context_.enter();
      searcher_.reset();
    } catch (...) {  // the driver is shutting down, and takes its memory with it
    }
  }

  std::string name() const override { return "fused-cuda"; }

  Beams search(const Photos& photos, const SearchOptions& options) override {
    const auto relaxed = relax_capture_mode();
    const auto current = context_.enter();
    return searcher_->search(photos, options);
  }

 private:
  const Context context_;
  std::unique_ptr<Searcher> searcher_;
};

}  // namespace

std::unique_ptr<Decoder> open_cuda_decoder(const Shape& shape, const FoldedWeights& weights,
                                           const Tokens& tokens, int gpu_index) {
  return std::make_unique<CudaDecoder>(shape, weights, tokens, gpu_index);
}

}  // namespace gla::capi
