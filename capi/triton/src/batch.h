// Running the requests that Triton has batched.
#pragma once

#include "config.h"

namespace gla::triton {

// Answers and releases every request. If it throws, it has touched none.
void run_batch(TRITONBACKEND_ModelInstance* instance, const Config& config,
               gla_captioner* captioner, TRITONBACKEND_Request** requests, uint32_t count);

}  // namespace gla::triton
