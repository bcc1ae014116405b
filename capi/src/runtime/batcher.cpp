#include "runtime/batcher.h"

#include <algorithm>

namespace gla::capi {
namespace {

void run_unlocked(const Batcher::Stage& stage, Batch& batch, std::unique_lock<std::mutex>& lock) {
  lock.unlock();
  try {
    stage(batch);
  } catch (...) {  // no memory even for an error; the callers find no result, and say so
  }
  lock.lock();
}

}  // namespace

void throw_closed() {
  throw Failure(GLA_CLOSED, "this captioner is closed, or was opened before a fork");
}

void throw_deadline_exceeded() {
  throw Failure(GLA_DEADLINE_EXCEEDED, "the call did not finish within its timeout_ms");
}

Batcher::Batcher(const Settings& settings, Stage encode, Stage search)
    : batch_size_(settings.batch_size),
      queue_size_(settings.queue_size),
      batch_wait_(settings.batch_wait),
      encode_(std::move(encode)),
      search_(std::move(search)),
      searches_apart_(!settings.encodes_on_cpu()) {
  encoding_.jobs.reserve(batch_size_);
  searching_.jobs.reserve(batch_size_);
  encoding_thread_ = std::thread([this] { encode_batches(); });
  try {
    if (searches_apart_) searching_thread_ = std::thread([this] { search_batches(); });
  } catch (...) {
    close();
    throw;
  }
}

void Batcher::close() {
  if (!encoding_thread_.joinable()) return;
  {
    const std::lock_guard lock(mutex_);
    is_closing_ = true;
  }
  has_work_.notify_one();
  encoding_thread_.join();
  if (searching_thread_.joinable()) searching_thread_.join();
}

// False once the batcher is closing and the last call has left.
bool Batcher::wait_for_batch(std::unique_lock<std::mutex>& lock) {
  while (!is_closing_ || calls_) {
    if (queue_.empty()) {
      has_work_.wait(lock);
      continue;
    }
    if (is_closing_ || queue_.size() >= batch_size_) return true;
    Clock::time_point start_by = Clock::time_point::max();
    for (const auto& job : queue_) start_by = std::min(start_by, job->start_by);
    if (Clock::now() >= start_by) return true;
    has_work_.wait_until(lock, start_by);
  }
  return false;
}

void Batcher::encode_batches() {
  std::unique_lock lock(mutex_);
  while (wait_for_batch(lock)) {
    for (; !queue_.empty() && encoding_.jobs.size() < batch_size_; queue_.pop_front()) {
      encoding_.jobs.push_back(std::move(queue_.front()));
    }
    run_unlocked(encode_, encoding_, lock);
    if (searches_apart_) {
      has_finished_.wait(lock, [&] { return searching_.jobs.empty(); });
      std::swap(encoding_, searching_);
      has_encoded_.notify_one();
    } else {
      finish(encoding_, lock);
    }
  }
  has_encoded_all_ = true;
  has_encoded_.notify_one();
}

void Batcher::search_batches() {
  std::unique_lock lock(mutex_);
  while (!has_encoded_all_ || !searching_.jobs.empty()) {
    searching_.jobs.empty() ? has_encoded_.wait(lock) : finish(searching_, lock);
  }
}

void Batcher::finish(Batch& batch, std::unique_lock<std::mutex>& lock) {
  run_unlocked(search_, batch, lock);
  for (const auto& job : batch.jobs) job->is_done = true;
  batch.jobs.clear();
  batch.encoded.reset();
  has_finished_.notify_all();
}

Batcher::Call::Call(Batcher& batcher, size_t photos)
    : batcher_(batcher), places_(std::min({photos, 2 * batcher.batch_size_, batcher.queue_size_})) {
  const std::lock_guard lock(batcher.mutex_);
  if (batcher.is_closing_) throw_closed();
  if (batcher.places_taken_ + places_ > batcher.queue_size_) {
    throw Failure(GLA_BUSY, "the queue of " + std::to_string(batcher.queue_size_) +
                                " photos has no room for this call; try again later");
  }
  batcher.places_taken_ += places_;
  ++batcher.calls_;
}

Batcher::Call::~Call() {
  const std::lock_guard lock(batcher_.mutex_);
  auto& queue = batcher_.queue_;
  for (const auto& job : pending_) {
    queue.erase(std::remove(queue.begin(), queue.end(), job), queue.end());
  }
  batcher_.places_taken_ -= places_;
  if (--batcher_.calls_ == 0 && batcher_.is_closing_) batcher_.has_work_.notify_one();
}

void Batcher::Call::submit(const Jobs& jobs) {
  pending_.insert(pending_.end(), jobs.begin(), jobs.end());
  const Clock::time_point now = Clock::now();
  {
    const std::lock_guard lock(batcher_.mutex_);
    for (const auto& job : jobs) {
      // Waiting for batch-mates may use at most half of the time that a call has left.
      job->start_by = now + std::min(batcher_.batch_wait_, (job->settings.deadline - now) / 2);
      batcher_.queue_.push_back(job);
    }
  }
  batcher_.has_work_.notify_one();
}

void Batcher::Call::finish_one() {
  const Job& job = *pending_.front();
  std::unique_lock lock(batcher_.mutex_);
  if (!batcher_.has_finished_.wait_until(lock, job.settings.deadline,
                                         [&] { return job.is_done; })) {
    throw_deadline_exceeded();
  }
  pending_.pop_front();
}

}  // namespace gla::capi
