// A caller's photos to jobs.
#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <thread>

#include "runtime/job.h"

namespace gla::capi {

// Throws the status of a photo that cannot be read.
Photo load_photo(const gla_photo& photo, int image_size);

// Decodes and resizes one call's photos, on up to `threads` threads, the caller's among them. The
// others work up to a batch and a photo each ahead, so a slow photo holds up none of them.
class PhotoLoader {
 public:
  // The references must outlive it.
  PhotoLoader(const std::vector<gla_photo>& photos, const CallSettings& call,
              const Settings& settings, int image_size);
  // Waits for the photos that are being decoded.
  ~PhotoLoader();

  // The next `count` jobs, at most a batch. The job of a photo that cannot be read already has its
  // result. Throws GLA_DEADLINE_EXCEEDED between photos.
  Jobs take(size_t count);

 private:
  void load_ahead();
  void load_next(std::unique_lock<std::mutex>& lock);
  std::shared_ptr<Job> make_job(const gla_photo& photo) const;

  const std::vector<gla_photo>& photos_;
  const CallSettings& call_;
  const int image_size_;
  const size_t threads_, most_ahead_;

  std::mutex mutex_;
  std::condition_variable has_room_, has_loaded_;
  size_t taken_ = 0;
  std::deque<std::shared_ptr<Job>> ahead_;  // of photos_[taken_] and on; null while being decoded
  std::exception_ptr failure_;
  bool is_stopping_ = false;
  std::vector<std::thread> workers_;
};

}  // namespace gla::capi
