// The output tensors of a response.
#pragma once

#include <vector>

#include "errors.h"

namespace gla::triton {

// Adds those that the request asks for. Each has `shape`, and an element for each result.
void add_outputs(TRITONBACKEND_Response* response, TRITONBACKEND_Request* request,
                 const std::vector<int64_t>& shape, const std::vector<const gla_result*>& results);

}  // namespace gla::triton
