// The files in a request's input.
#pragma once

#include <deque>
#include <vector>

#include "errors.h"

namespace gla::triton {

// Valid until the request is released.
class Photos {
 public:
  explicit Photos(TRITONBACKEND_Request* request);
  Photos(const Photos&) = delete;

  const std::vector<int64_t>& shape() const { return shape_; }
  const std::vector<gla_photo>& files() const { return files_; }

 private:
  std::string_view join(TRITONBACKEND_Input* input, uint32_t buffer_count);
  std::string_view without_base64(std::string_view file);

  std::vector<int64_t> shape_;
  std::vector<gla_photo> files_;
  std::deque<std::string> copies_;  // of what cannot be read in place
};

}  // namespace gla::triton
