#include "runtime/gpu.h"

#include "failure.h"

namespace gla::capi {

constexpr char kNoCuda[] = "this libgla was built without CUDA; build it with nvcc on the PATH";

std::string gpu_name(int) { throw Failure(GLA_UNAVAILABLE, kNoCuda); }

std::shared_ptr<void> relax_capture_mode() { throw Failure(GLA_UNAVAILABLE, kNoCuda); }

std::unique_ptr<Decoder> open_cuda_decoder(const Shape&, const FoldedWeights&, const Tokens&, int) {
  throw Failure(GLA_UNAVAILABLE, kNoCuda);
}

}  // namespace gla::capi
