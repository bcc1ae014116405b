// Reading a safetensors file. Each call throws GLA_BAD_BUNDLE.
#pragma once

#include <string_view>
#include <vector>

#include "bundle/json.h"

namespace gla::capi {

class Safetensors {
 public:
  using Dimensions = std::vector<int64_t>;

  // The file's bytes must outlive it.
  explicit Safetensors(std::string_view file);

  size_t tensor_count() const { return header_.keys().size() - header_.has("__metadata__"); }
  Dimensions shape_of(const std::string& name) const;
  // A tensor's bytes, which need not be aligned. `type` is F32, F16, U8 or BOOL, and floats must be
  // finite. The caller's limits must keep the product of `expected` from overflowing.
  std::string_view find(const std::string& name, const std::string& type,
                        const Dimensions& expected) const;

 private:
  std::string_view data_;
  const Json header_;
};

}  // namespace gla::capi
