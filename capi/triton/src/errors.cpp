#include "errors.h"

#include <algorithm>
#include <memory>

#include "json.h"

namespace gla::triton {
namespace {

TRITONSERVER_Error_Code code_of(gla_status status) {
  switch (status) {
    case GLA_INVALID_ARGUMENT:
    case GLA_BAD_PHOTO:
    case GLA_PHOTO_TOO_LARGE:
    case GLA_UNSUPPORTED_PHOTO:
      return TRITONSERVER_ERROR_INVALID_ARG;
    case GLA_UNAVAILABLE:
    case GLA_BUSY:
    case GLA_CLOSED:
      return TRITONSERVER_ERROR_UNAVAILABLE;
    default:
      return TRITONSERVER_ERROR_INTERNAL;
  }
}

// A decoder's message may quote a file's bytes, and clients expect UTF-8.
std::string as_text(std::string message) {
  if (!Json(json_string(message.c_str()))) {
    const auto is_not_ascii = [](unsigned char byte) { return byte > 127; };
    std::replace_if(message.begin(), message.end(), is_not_ascii, '?');
  }
  return message;
}

}  // namespace

void refuse(const std::string& message) {
  throw Error(TRITONSERVER_ERROR_INVALID_ARG, as_text(message));
}

void throw_status(gla_status status, const std::string& message) {
  throw Error(code_of(status), as_text(message));
}

void check(TRITONSERVER_Error* error) {
  if (!error) return;
  const std::shared_ptr<void> owner(error, TRITONSERVER_ErrorDelete);
  throw Error(TRITONSERVER_ErrorCode(error), TRITONSERVER_ErrorMessage(error));
}

void check(gla_status status, gla_error* error) {
  if (status == GLA_OK) return;
  const std::shared_ptr<void> owner(error, gla_error_free);
  throw_status(status, gla_error_message(error));
}

void write_log(TRITONSERVER_LogLevel level, const char* message) noexcept {
  TRITONSERVER_Error* error = TRITONSERVER_LogMessage(level, "gla", 0, message);
  if (error) TRITONSERVER_ErrorDelete(error);
}

void log_if_failed(TRITONSERVER_Error* error) noexcept {
  if (!error) return;
  const char* message = TRITONSERVER_ErrorMessage(error);
  write_log(TRITONSERVER_LOG_ERROR, message);
  TRITONSERVER_ErrorDelete(error);
}

TRITONSERVER_Error* current_error() noexcept try { throw; } catch (const Error& error) {
  return TRITONSERVER_ErrorNew(error.code, error.what());
} catch (const std::exception& error) {
  return TRITONSERVER_ErrorNew(TRITONSERVER_ERROR_INTERNAL, error.what());
}

}  // namespace gla::triton
