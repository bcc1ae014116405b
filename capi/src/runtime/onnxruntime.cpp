#include "runtime/onnxruntime.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "failure.h"

namespace gla::capi {
namespace {

constexpr int kOldestMinor = 22;  // of 1.x, which is also the number of its API
static_assert(ORT_API_VERSION >= kOldestMinor, "ONNX Runtime's headers must be 1.22 or later");

// Its telemetry writes to the home folder, calls out, and can hang a forked child; only this
// variable stops all of it. It is set as libgla loads, since setenv is unsafe among threads.
__attribute__((constructor)) void switch_off_telemetry() {
  setenv("ORT_DISABLE_TELEMETRY", "1", 0);
}

std::string library_path() {
  if (const char* chosen = secure_getenv("GLA_ONNXRUNTIME"); chosen && *chosen) return chosen;
  return access(GLA_ONNXRUNTIME_LIBRARY, F_OK) ? "libonnxruntime.so.1" : GLA_ONNXRUNTIME_LIBRARY;
}

// TensorRT gives its causes only to the environment's logger, on the thread of the call that then
// fails. Plain arrays, so that logging cannot throw and a thread's exit destroys nothing.
constexpr unsigned kKeptMessages = 4;
thread_local char logged[kKeptMessages][400];
thread_local unsigned logged_count = 0;

void keep_message(void*, OrtLoggingLevel, const char*, const char*, const char*, const char* text) {
  std::snprintf(logged[logged_count++ % kKeptMessages], sizeof logged[0], "%s", text);
}

OnnxRuntime load() {
  const std::string path = library_path();
  const std::string remedy = "; set GLA_ONNXRUNTIME to a libonnxruntime.so of 1." +
                             std::to_string(kOldestMinor) + " or later";
  switch_off_telemetry();  // writes nothing, unless the program has cleared its environment
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library ? dlsym(library, "OrtGetApiBase") : nullptr;
  if (!entry) {
    throw Failure(GLA_UNAVAILABLE,
                  std::string("ONNX Runtime cannot be loaded (") + dlerror() + ")" + remedy);
  }
  const OrtApiBase* base = reinterpret_cast<decltype(&OrtGetApiBase)>(entry)();
  OnnxRuntime loaded{nullptr, nullptr, base->GetVersionString(), path};
  // GetApi prints when it refuses, so the version is checked first.
  int major = 0, minor = 0;
  std::sscanf(loaded.version.c_str(), "%d.%d", &major, &minor);
  if (major > 1 || minor >= kOldestMinor) loaded.api = base->GetApi(kOldestMinor);
  if (!loaded.api) {
    throw Failure(GLA_UNAVAILABLE, path + " is ONNX Runtime " + loaded.version + remedy);
  }
  loaded.check(loaded.api->CreateEnvWithCustomLogger(
      keep_message, nullptr, ORT_LOGGING_LEVEL_WARNING, "gla", &loaded.environment));
  return loaded;
}

}  // namespace

void OnnxRuntime::check(OrtStatus* status, gla_status otherwise, const std::string& context) const {
  const unsigned count = std::exchange(logged_count, 0);
  if (!status) return;
  const Owned<OrtStatus> owner(status, api->ReleaseStatus);
  std::string message = api->GetErrorMessage(status);
  for (unsigned i = count - std::min(count, kKeptMessages); i < count; ++i) {
    const char* cause = logged[i % kKeptMessages];
    if (message.find(cause) == std::string::npos) message += std::string(" | ") + cause;
  }
  for (const char* sign :
       {"Failed to allocate memory", "out of memory", "OutOfMemory", "bad_alloc"}) {
    if (message.find(sign) != std::string::npos) otherwise = GLA_OUT_OF_MEMORY;
  }
  throw Failure(otherwise, context + ": " + message);
}

const OnnxRuntime& onnxruntime() {
  // Never destroyed, since calls may be in flight while the process exits.
  static const OnnxRuntime* const loaded = new OnnxRuntime(load());
  return *loaded;
}

}  // namespace gla::capi
