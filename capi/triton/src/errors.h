// Failures travel as exceptions inside the backend, and become Triton's errors at its edge.
#pragma once

#include <gla.h>
#include <triton/core/tritonbackend.h>

#include <stdexcept>
#include <string>

namespace gla::triton {

struct Error : std::runtime_error {
  Error(TRITONSERVER_Error_Code code, const std::string& message)
      : std::runtime_error(message), code(code) {}
  TRITONSERVER_Error_Code code;
};

[[noreturn]] void refuse(const std::string& message);
[[noreturn]] void throw_status(gla_status status, const std::string& message);

// Each frees the error, if there is one, and throws it.
void check(TRITONSERVER_Error* error);
void check(gla_status status, gla_error* error);

void write_log(TRITONSERVER_LogLevel level, const char* message) noexcept;
// For a failure that no caller is left to hear of. Frees the error.
void log_if_failed(TRITONSERVER_Error* error) noexcept;

// The exception that is being handled.
TRITONSERVER_Error* current_error() noexcept;

template <typename Work>
TRITONSERVER_Error* guarded(Work work) noexcept try {
  work();
  return nullptr;
} catch (...) {
  return current_error();
}

}  // namespace gla::triton
