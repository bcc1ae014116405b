// The model configuration: config.pbtxt, and what the backend adds to it.
#pragma once

#include "errors.h"

namespace gla::triton {

inline constexpr char kPhoto[] = "photo";
inline constexpr char kCaption[] = "caption", kScore[] = "score", kDetails[] = "details";

// Fills in what config.pbtxt leaves out, if Triton allows that, and checks the rest. Returns the
// options that its `parameters` ask for.
gla_options configure(TRITONBACKEND_Model* model);

}  // namespace gla::triton
