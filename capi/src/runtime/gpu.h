// What needs the NVIDIA driver. cuda/ defines these, or no_cuda/ in a build without nvcc.
// Each throws GLA_UNAVAILABLE if the driver or that GPU is missing.
#pragma once

#include "runtime/decoder.h"

namespace gla::capi {

std::string gpu_name(int gpu_index);

// Until the result is dropped, this thread may allocate and wait without breaking a CUDA graph
// that another thread of the program is capturing.
std::shared_ptr<void> relax_capture_mode();

std::unique_ptr<Decoder> open_cuda_decoder(const Shape& shape, const FoldedWeights& weights,
                                           const Tokens& tokens, int gpu_index);

}  // namespace gla::capi
