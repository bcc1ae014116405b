#include "inputs.h"

#include <atomic>
#include <future>

#include "runtime/batcher.h"

namespace gla::capi {
namespace {

gla_status status_of(PhotoStatus status) {
  switch (status) {
    case PhotoStatus::kOk:
      return GLA_OK;
    case PhotoStatus::kInvalidArgument:
      return GLA_INVALID_ARGUMENT;
    case PhotoStatus::kUnreadable:
      return GLA_BAD_PHOTO;
    case PhotoStatus::kTooLarge:
      return GLA_PHOTO_TOO_LARGE;
    case PhotoStatus::kUnsupported:
      return GLA_UNSUPPORTED_PHOTO;
  }
  return GLA_RUNTIME_ERROR;
}

RawPixels checked_pixels(const gla_photo& photo) {
  constexpr PixelFormat kFormats[] = {PixelFormat::kRgb, PixelFormat::kBgr, PixelFormat::kRgba,
                                      PixelFormat::kBgra, PixelFormat::kGrey};
  const PixelFormat format = kFormats[photo.format - GLA_FORMAT_RGB];
  require_range("width", photo.width, 1, INT32_MAX);
  require_range("height", photo.height, 1, INT32_MAX);
  const int64_t row = int64_t{photo.width} * bytes_per_pixel(format);
  if (photo.stride < row) {
    throw Failure(GLA_INVALID_ARGUMENT, "stride is " + std::to_string(photo.stride) +
                                            ", but a row takes " + std::to_string(row) + " bytes");
  }
  const uint64_t needed = int64_t{photo.stride} * (photo.height - 1) + row;
  if (photo.size < needed) {
    throw Failure(GLA_INVALID_ARGUMENT, "size is " + std::to_string(photo.size) +
                                            ", but the rows take " + std::to_string(needed) +
                                            " bytes");
  }
  return {static_cast<const uint8_t*>(photo.data), photo.width, photo.height, photo.stride, format};
}

}  // namespace

Photo load_photo(const gla_photo& photo, int image_size) {
  require_range("format", photo.format, GLA_FORMAT_ENCODED, GLA_FORMAT_GREY);
  // An empty upload often comes as NULL and 0, and is a bad photo, not a bad call.
  const void* bytes = photo.size ? photo.data : "";
  Photo loaded = photo.format == GLA_FORMAT_ENCODED
                     ? photo_from_bytes(bytes, photo.size, image_size)
                     : photo_from_pixels(checked_pixels(photo), image_size);
  if (loaded.status != PhotoStatus::kOk) throw Failure(status_of(loaded.status), loaded.message);
  return loaded;
}

Jobs make_jobs(const gla_photo* photos, size_t count, const CallSettings& settings, int image_size,
               int threads) {
  Jobs jobs(count);
  std::atomic<size_t> next{0};
  const auto work = [&] {
    for (size_t i; (i = next++) < count;) {
      if (Clock::now() >= settings.deadline) throw_deadline_exceeded();
      Job& job = *(jobs[i] = std::make_shared<Job>());
      job.settings = settings;
      try {
        job.photo = load_photo(photos[i], image_size);
      } catch (...) {
        job.result = std::make_unique<Result>(current_failure());
      }
    }
  };
  std::vector<std::future<void>> helpers;  // their destructors wait
  while (helpers.size() + 1 < std::min<size_t>(count, threads)) {
    helpers.push_back(std::async(std::launch::async, work));
  }
  work();
  for (std::future<void>& helper : helpers) helper.get();
  return jobs;
}

}  // namespace gla::capi
