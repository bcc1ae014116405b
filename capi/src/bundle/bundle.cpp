#include "bundle/bundle.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "failure.h"

namespace gla::capi {
namespace {

constexpr char kManifestFile[] = "manifest.json", kChecksumFile[] = "manifest.sha256";
constexpr char kRemedy[] = "; copy or export the bundle again";
constexpr size_t kLargestJson = 64'000'000;

class File {
 public:
  // O_NONBLOCK, or a pipe in a file's place would hang the open.
  explicit File(const std::string& path)
      : descriptor_(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    if (descriptor_ < 0) fail();
  }
  File(const File&) = delete;
  ~File() { ::close(descriptor_); }

  size_t size() const {
    struct stat facts;
    if (fstat(descriptor_, &facts)) fail();
    if (!S_ISREG(facts.st_mode)) throw Failure(GLA_BAD_BUNDLE, "not a regular file");
    return facts.st_size;
  }

  void read(char* target, size_t count) {
    while (count) {
      const ssize_t got = ::read(descriptor_, target, count);
      if (got < 0 && errno == EINTR) continue;
      if (got < 0) fail();
      if (got == 0) throw Failure(GLA_BAD_BUNDLE, "it shrank while it was being read");
      target += got;
      count -= got;
    }
  }

 private:
  [[noreturn]] static void fail() {
    const int cause = errno;
    const std::string message = std::generic_category().message(cause);
    throw Failure(GLA_BAD_BUNDLE, cause == ENOENT ? message + kRemedy : message);
  }

  const int descriptor_;
};

std::string read_whole(const std::string& path, size_t largest = SIZE_MAX) {
  File file(path);
  const size_t size = file.size();
  if (size > largest) {
    throw Failure(GLA_BAD_BUNDLE,
                  "past the limit of " + std::to_string(largest) + " bytes" + kRemedy);
  }
  std::string bytes(size, '\0');
  file.read(bytes.data(), size);
  return bytes;
}

std::string sha256_of(const std::string& path) {
  const auto check = [](bool worked) {
    if (!worked) throw Failure(GLA_RUNTIME_ERROR, "OpenSSL cannot compute SHA-256");
  };
  File file(path);
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> hash(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  check(hash && EVP_DigestInit_ex(hash.get(), EVP_sha256(), nullptr));
  std::vector<char> block(1 << 18);
  for (size_t left = file.size(); left; left -= block.size()) {
    if (left < block.size()) block.resize(left);
    file.read(block.data(), block.size());
    check(EVP_DigestUpdate(hash.get(), block.data(), block.size()));
  }
  unsigned char digest[32];
  check(EVP_DigestFinal_ex(hash.get(), digest, nullptr));
  std::string hex;
  for (unsigned byte : digest)
    hex += {"0123456789abcdef"[byte / 16], "0123456789abcdef"[byte % 16]};
  return hex;
}

void verify(const std::string& path, const std::string& checksum, const std::string& recorded_in) {
  if (sha256_of(path) != checksum) {
    throw Failure(GLA_BAD_BUNDLE, "damaged or altered: its SHA-256 checksum is not the one in " +
                                      recorded_in + kRemedy);
  }
}

// `text` is the file's. gla writes only line feeds.
void verify_json(const std::string& path, const std::string& text, const std::string& checksum,
                 const std::string& recorded_in) {
  if (text.find("\r\n") != text.npos && sha256_of(path) != checksum) {
    throw Failure(GLA_BAD_BUNDLE,
                  "its line endings were changed, as Git's autocrlf does; put '* -text' in a "
                  ".gitattributes file in the bundle's folder, and copy the bundle there again");
  }
  verify(path, checksum, recorded_in);
}

// Calls read(path), and puts the path in front of any failure.
template <typename Read>
auto reading(const std::string& path, Read read) {
  try {
    return read(path);
  } catch (const Failure& failure) {
    throw Failure(failure.status(), path + ": " + failure.what());
  }
}

void check_is_bundle(const Bundle& bundle) {
  struct stat facts;
  if (stat(bundle.folder.c_str(), &facts) || !S_ISDIR(facts.st_mode)) {
    throw Failure(
        GLA_BAD_BUNDLE,
        bundle.folder + ": no such folder; a bundle is the folder that gla-export writes");
  }
  if (stat(bundle.path(kManifestFile).c_str(), &facts) &&
      !stat(bundle.path("config.json").c_str(), &facts)) {
    throw Failure(GLA_BAD_BUNDLE,
                  bundle.folder + " is a checkpoint; make a bundle of it with gla-export");
  }
}

Manifest read_manifest(const Bundle& bundle) {
  std::string text;
  // Versions come first, because a later format may keep its checksums in another way.
  const Json saved = reading(bundle.path(kManifestFile), [&](const std::string& path) {
    text = read_whole(path, kLargestJson);
    Json json = Json::parse(text);
    refuse_newer_versions(json);
    return json;
  });
  const std::string checksum = reading(bundle.path(kChecksumFile), [](const std::string& path) {
    const std::string line = read_whole(path, 1024);
    return line.substr(0, line.find_last_not_of(" \t\r\n") + 1);
  });
  return reading(bundle.path(kManifestFile), [&](const std::string& path) {
    verify_json(path, text, checksum, kChecksumFile);
    return parse_manifest(saved);
  });
}

// Differs once the folder, a link to it or a file is written or replaced, even if put back.
std::vector<int64_t> stamp_of(const Bundle& bundle) {
  std::vector<int64_t> stamp;
  const auto add = [&](auto examine, const std::string& path) {
    struct stat facts;
    if (examine(path.c_str(), &facts)) return;  // a missing file is reported when it is read
    stamp.insert(stamp.end(), {static_cast<int64_t>(facts.st_ino), facts.st_size,
                               facts.st_ctim.tv_sec, facts.st_ctim.tv_nsec});
  };
  add(lstat, bundle.folder);
  add(stat, bundle.folder);
  for (const char* name :
       {kManifestFile, kEncoderFile, kGpuEncoderFile, kFusedBeforeFile, kFusedLayersFile,
        kFusedAfterFile, kWeightsFile, kVocabularyFile, kProbeFile}) {
    add(stat, bundle.path(name));
  }
  return stamp;
}

}  // namespace

Bundle open_bundle(const std::string& folder) {
  Bundle bundle{folder, {}, {}, {}};
  bundle.stamp = stamp_of(bundle);
  check_is_bundle(bundle);
  bundle.manifest = read_manifest(bundle);
  bundle.vocabulary = reading(bundle.path(kVocabularyFile), [&](const std::string& path) {
    const std::string text = read_whole(path, kLargestJson);
    verify_json(path, text, bundle.manifest.files.at(kVocabularyFile), kManifestFile);
    return parse_vocabulary(Json::parse(text), bundle.manifest);
  });
  for (const auto& file : bundle.manifest.files) {
    if (file.first == kVocabularyFile) continue;
    reading(bundle.path(file.first),
            [&](const std::string& path) { verify(path, file.second, kManifestFile); });
  }
  return bundle;
}

void check_unchanged(const Bundle& bundle) {
  if (stamp_of(bundle) != bundle.stamp) {
    throw Failure(GLA_BAD_BUNDLE,
                  bundle.folder + " changed while it was being opened; open it again");
  }
}

Weights read_weights(const Bundle& bundle) {
  return reading(bundle.path(kWeightsFile), [&](const std::string& path) {
    return Weights(read_whole(path), bundle.manifest);
  });
}

Probe read_probe(const Bundle& bundle) {
  return reading(bundle.path(kProbeFile), [&](const std::string& path) {
    return parse_probe(read_whole(path), bundle.manifest);
  });
}

}  // namespace gla::capi
