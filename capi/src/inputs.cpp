#include "inputs.h"

#include <algorithm>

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

PhotoLoader::PhotoLoader(const std::vector<gla_photo>& photos, const CallSettings& call,
                         const Settings& settings, int image_size)
    : photos_(photos),
      call_(call),
      image_size_(image_size),
      threads_(std::min<size_t>(photos.size(), settings.threads)),
      most_ahead_(settings.batch_size + threads_) {}

PhotoLoader::~PhotoLoader() {
  {
    const std::lock_guard lock(mutex_);
    is_stopping_ = true;
  }
  has_room_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

Jobs PhotoLoader::take(size_t count) {
  // Started here, since a constructor that threw would leave them unjoined.
  while (workers_.size() + 1 < threads_) workers_.emplace_back([this] { load_ahead(); });
  std::unique_lock lock(mutex_);
  while (ahead_.size() < count) load_next(lock);
  has_loaded_.wait(lock, [&] {
    return failure_ || std::count(ahead_.begin(), ahead_.begin() + count, nullptr) == 0;
  });
  if (failure_) std::rethrow_exception(failure_);
  const Jobs jobs(ahead_.begin(), ahead_.begin() + count);
  ahead_.erase(ahead_.begin(), ahead_.begin() + count);
  taken_ += count;
  has_room_.notify_all();
  return jobs;
}

void PhotoLoader::load_ahead() try {
  std::unique_lock lock(mutex_);
  while (!is_stopping_ && taken_ + ahead_.size() < photos_.size()) {
    ahead_.size() < most_ahead_ ? load_next(lock) : has_room_.wait(lock);
  }
} catch (...) {
  const std::lock_guard lock(mutex_);
  failure_ = std::current_exception();
  has_loaded_.notify_one();
}

void PhotoLoader::load_next(std::unique_lock<std::mutex>& lock) {
  const size_t index = taken_ + ahead_.size();
  ahead_.emplace_back();
  lock.unlock();
  std::shared_ptr<Job> job = make_job(photos_[index]);
  lock.lock();
  ahead_[index - taken_] = std::move(job);
  has_loaded_.notify_one();
}

std::shared_ptr<Job> PhotoLoader::make_job(const gla_photo& photo) const {
  if (Clock::now() >= call_.deadline) throw_deadline_exceeded();
  const auto job = std::make_shared<Job>();
  job->settings = call_;
  try {
    job->photo = load_photo(photo, image_size_);
  } catch (...) {
    job->result = std::make_unique<Result>(current_failure());
  }
  return job;
}

}  // namespace gla::capi
