// The search options in a request's parameters.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "errors.h"

namespace gla::triton {

using Results = std::shared_ptr<gla_results>;

class Search {
 public:
  // Checks names and types. libgla checks ranges, since they depend on the bundle's defaults.
  Search(TRITONBACKEND_Request* request, const std::vector<std::string>& ignored_parameters);

  bool operator<(const Search& other) const;

  Results run(gla_captioner* captioner, const std::vector<gla_photo>& photos) const;

 private:
  // False if `name` is no search option.
  bool read(const std::string& name, TRITONSERVER_ParameterType type, const void* value);

  // Whatever is absent is left to the bundle.
  std::map<std::string, int32_t> counts_;
  std::optional<double> length_penalty_;
  std::optional<std::string> prefix_;
  std::optional<std::vector<std::string>> banned_words_;
};

}  // namespace gla::triton
