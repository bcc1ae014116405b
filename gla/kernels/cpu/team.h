// The threads that share one call's work. They spin while their team lives. Then they sleep until
// the same calling thread makes another team, and they end when it does.
#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

namespace gla::cpu {

class Team {
 public:
  explicit Team(int size);
  ~Team() { dismiss(); }

  int size() const { return static_cast<int>(helpers_.size()) + 1; }

  // Calls work(task, member) for each task below `tasks`. `work` must not throw.
  template <typename Work>
  void run(int tasks, const Work& work) {
    work_ = &work;
    call_ = [](const void* erased, int task, int member) {
      (*static_cast<const Work*>(erased))(task, member);
    };
    run_round(tasks);
  }

 private:
  class Helper;
  static Helper& idle_helper();

  void help(int member);
  void run_round(int tasks);
  bool take_task(int member);
  void dismiss();

  // A member's own run of a round's tasks. It is the same run in each like round, so its data stays
  // in that core's caches. Tickets count up over all rounds.
  struct alignas(64) Queue {
    std::atomic<int64_t> next_ticket{0}, issued{0};
    int64_t ticket_of_task_0 = 0;
  };

  // A round ends when its tasks are done, not when all members have arrived. Members take from
  // other queues once theirs is empty, so one that has lost its core holds up nobody.
  alignas(64) std::atomic<int> unfinished_{0};
  alignas(64) std::atomic<bool> dismissed_{false};
  std::vector<Queue> queues_;
  const void* work_ = nullptr;
  void (*call_)(const void*, int, int) = nullptr;
  std::vector<Helper*> helpers_;
};

}  // namespace gla::cpu
