// The bounded queue, and the thread that takes batches from it.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

#include "runtime/job.h"

namespace gla::capi {

class Batcher {
 public:
  Batcher(const Settings& settings, std::function<void(const Jobs&)> run);
  ~Batcher() { close(); }

  // Refuses new calls, waits for those in flight, and ends the thread.
  void close();

  // One caller's share of the queue. It is taken at the start, so a call is never busy halfway, and
  // it is at most two batches, so a long call neither fills the queue nor needs room for all.
  class Call {
   public:
    // Throws GLA_BUSY or GLA_CLOSED.
    Call(Batcher& batcher, size_t photos);
    Call(const Call&) = delete;
    // Withdraws the jobs that have not started.
    ~Call();

    size_t room() const { return places_ - pending_.size(); }

    void submit(const Jobs& jobs);
    // Waits until the earliest pending job is done, or throws GLA_DEADLINE_EXCEEDED.
    void finish_one();

   private:
    Batcher& batcher_;
    const size_t places_;
    std::deque<std::shared_ptr<Job>> pending_;
  };

 private:
  void serve();
  bool wait_for_batch(std::unique_lock<std::mutex>& lock);

  const size_t batch_size_, queue_size_;
  const Clock::duration batch_wait_;
  const std::function<void(const Jobs&)> run_;

  std::mutex mutex_;
  std::condition_variable has_work_, has_finished_;
  std::deque<std::shared_ptr<Job>> queue_;
  size_t places_taken_ = 0;
  size_t calls_ = 0;
  bool is_closing_ = false;
  Jobs batch_;  // the thread's own; reserved, so that taking a batch cannot throw
  std::thread thread_;
};

[[noreturn]] void throw_closed();
[[noreturn]] void throw_deadline_exceeded();

}  // namespace gla::capi
