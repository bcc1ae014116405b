// The model configuration: config.pbtxt, and what the backend adds to it.
#pragma once

#include <vector>

#include "errors.h"

namespace gla::triton {

inline constexpr char kPhoto[] = "photo";
inline constexpr char kCaption[] = "caption", kScore[] = "score", kDetails[] = "details";

// What the `parameters` of config.pbtxt ask for.
struct Config {
  gla_options options;
  std::vector<std::string> ignored_parameters;  // of requests, such as forwarded headers
};

// Fills in what config.pbtxt leaves out, if Triton allows that, and checks the rest.
Config configure(TRITONBACKEND_Model* model);

}  // namespace gla::triton
