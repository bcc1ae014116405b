// photo_main SIZE THREADS FILE...: for each file, a line "status width height message" and then,
// if the status is 0, the square. A *.raw file is a line "width height stride format offset" and
// then pixels. With HOST set, it first plays a host that uses libvips itself. Its peak memory,
// in KiB, goes to the file "peak".
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <new>
#include <string>
#include <thread>
#include <vector>

#include "photos/photo.h"

#ifdef GLA_WITH_VIPS
#include <vips/vips.h>
#endif

static gla::Photo load(const std::string& path, int size) {
  std::FILE* file = std::fopen(path.c_str(), "rb");
  long width = 0, height = 0, stride = 0, offset = 0;
  int format = 0;
  const bool raw = path.substr(path.size() - 4) == ".raw";
  if (raw &&
      std::fscanf(file, "%ld %ld %ld %d %ld%*c", &width, &height, &stride, &format, &offset) != 5) {
    std::abort();
  }
  const long start = std::ftell(file);
  std::fseek(file, 0, SEEK_END);
  std::vector<uint8_t> bytes(std::ftell(file) - start);  // exact, so a sanitizer sees overreads
  std::fseek(file, start, SEEK_SET);
  if (!bytes.empty() && std::fread(bytes.data(), bytes.size(), 1, file) != 1) std::abort();
  std::fclose(file);
  if (!raw) return gla::photo_from_bytes(bytes.data(), bytes.size(), size);
  return gla::photo_from_pixels(
      {bytes.data() + offset, width, height, stride, static_cast<gla::PixelFormat>(format)}, size);
}

int main(int argc, char** argv) {
#ifdef GLA_WITH_VIPS
  const bool host = std::getenv("HOST");
  if (host) {
    if (VIPS_INIT("host")) return 1;
    vips_cache_set_max(7);
    const auto handler = [](const char*, GLogLevelFlags, const char* message, void*) {
      std::fprintf(stderr, "host's handler: %s\n", message);
    };
    g_log_set_handler("VIPS", G_LOG_LEVEL_WARNING, handler, nullptr);
  }
#endif
  const int size = std::atoi(argv[1]), count = argc - 3;
  std::vector<gla::Photo> photos(count);
  std::vector<std::thread> threads(std::atoi(argv[2]));
  std::atomic<int> next = 0;
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      for (int i; (i = next++) < count;) {
        try {
          photos[i] = load(argv[3 + i], size);
        } catch (const std::bad_alloc&) {
          photos[i].status = static_cast<gla::PhotoStatus>(5);
        }
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word;) {
    if (word == "VmHWM:" && status >> word) std::ofstream("peak") << word;
  }
  for (const gla::Photo& photo : photos) {
    std::printf("%d %d %d %s\n", static_cast<int>(photo.status), photo.width, photo.height,
                photo.message.c_str());
    if (!photo.square.empty()) std::fwrite(photo.square.data(), 1, photo.square.size(), stdout);
  }
#ifdef GLA_WITH_VIPS
  if (host) g_log("VIPS", G_LOG_LEVEL_WARNING, "cache of %d", vips_cache_get_max());
#endif
}
