// The edge that ctypes calls. It is private to the package and changes with it.
#pragma once

#include <cstdio>
#include <exception>

#define GLA_NATIVE extern "C" __attribute__((visibility("default")))

namespace gla {

// Runs `call` and returns null, or the message of what it threw (valid until the next failure).
template <typename Call>
const char* guarded(Call&& call) noexcept {
  static thread_local char message[256];
  try {
    call();
    return nullptr;
  } catch (const std::exception& error) {
    std::snprintf(message, sizeof message, "%s", error.what());
    return message;
  }
}

}  // namespace gla
