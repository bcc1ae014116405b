#include "runtime/engine_cache.h"

#include <cctype>
#include <cstdlib>

#include "runtime/providers.h"

namespace gla::capi {
namespace {

namespace fs = std::filesystem;

std::string variable(const char* name) {
  const char* value = secure_getenv(name);
  return value ? value : "";
}

// As in gla/core/files.py, or empty if there is no home.
std::string cache_folder() {
  if (std::string chosen = variable("GLA_CACHE_DIR"); !chosen.empty()) return chosen;
  if (std::string shared = variable("XDG_CACHE_HOME"); !shared.empty()) return shared + "/gla";
  const std::string home = variable("HOME");
  return home.empty() ? "" : home + "/.cache/gla";
}

// The provider's own file names add the TensorRT version, but not the graph's weights.
std::string engine_key(const Manifest& manifest, const Settings& settings,
                       const std::string& gpu_name) {
  std::string key = manifest.files.at(manifest.gpu_encoder()).substr(0, 16) + "-" +
                    onnxruntime().version + "-" + gpu_name + "-batch" +
                    std::to_string(settings.batch_size) + (tensorrt_uses_tf32() ? "-tf32" : "");
  for (char& letter : key) {
    if (!std::isalnum(static_cast<unsigned char>(letter)) && letter != '.') letter = '-';
  }
  return key;
}

// Not its folders, which are other opens' scratch.
std::vector<fs::path> files_in(const fs::path& folder) {
  std::error_code error;
  std::vector<fs::path> files;
  for (const auto& entry : fs::directory_iterator(folder, error)) {
    if (!entry.is_directory(error)) files.push_back(entry.path());
  }
  return files;
}

}  // namespace

EngineCache::EngineCache(const Manifest& manifest, const Settings& settings,
                         const std::string& gpu_name) {
  std::error_code error;
  if (const fs::path root = cache_folder(); !root.empty()) {
    cache_ = root / "onnxruntime-engines" / engine_key(manifest, settings, gpu_name);
    fs::create_directories(cache_, error);
    if (std::string pattern = cache_ / "opening-XXXXXX"; mkdtemp(pattern.data())) {
      scratch_ = pattern;
      for (const fs::path& file : files_in(cache_)) {
        fs::create_symlink(".." / file.filename(), scratch_ / file.filename(), error);
      }
    }
  }
  if (scratch_.empty() && files_in(cache_).empty()) {
    cache_.clear();
    settings.log.write(GLA_LOG_WARNING,
                       "the TensorRT engine cannot be cached, so every open will build it; set "
                       "GLA_CACHE_DIR to a writable folder");
  }
}

EngineCache::~EngineCache() {
  std::error_code error;
  if (!scratch_.empty()) fs::remove_all(scratch_, error);
}

void EngineCache::keep() const {
  std::error_code error;
  for (const fs::path& file : files_in(scratch_)) {
    if (!fs::is_symlink(file, error)) fs::rename(file, cache_ / file.filename(), error);
  }
}

bool EngineCache::clear() const {
  std::error_code error;
  bool was_cached = false;
  for (const fs::path& file : files_in(scratch_)) fs::remove(file, error);
  for (const fs::path& file : files_in(cache_)) was_cached |= fs::remove(file, error);
  return was_cached;
}

}  // namespace gla::capi
