// The bounded queue, and the threads that run batches from it.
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
  // Both run on each batch in turn. With the encoder on a GPU, `search` has a thread of its own,
  // so that the next batch is encoded meanwhile. On a CPU, each needs all of the cores.
  using Stage = std::function<void(Batch&)>;
  Batcher(const Settings& settings, Stage encode, Stage search);
  ~Batcher() { close(); }

  // Refuses new calls, waits for those in flight, and ends the threads.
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
  void encode_batches();
  void search_batches();
  void finish(Batch& batch, std::unique_lock<std::mutex>& lock);
  bool wait_for_batch(std::unique_lock<std::mutex>& lock);

  const size_t batch_size_, queue_size_;
  const Clock::duration batch_wait_;
  const Stage encode_, search_;
  const bool searches_apart_;

  std::mutex mutex_;
  std::condition_variable has_work_, has_encoded_, has_finished_;
  std::deque<std::shared_ptr<Job>> queue_;
  size_t places_taken_ = 0;
  size_t calls_ = 0;
  bool is_closing_ = false;
  bool has_encoded_all_ = false;
  Batch encoding_, searching_;  // their jobs are reserved, so that taking a batch cannot throw
  std::thread encoding_thread_, searching_thread_;
};

[[noreturn]] void throw_closed();
[[noreturn]] void throw_deadline_exceeded();

}  // namespace gla::capi
