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

  // Tickets count up over all rounds. A round ends when its tasks are done, not when all members
  // have arrived, so a member that has lost its core between tasks holds up nobody.
  alignas(64) std::atomic<int64_t> next_ticket_{0};
  alignas(64) std::atomic<int64_t> done_{0};
  alignas(64) std::atomic<int64_t> issued_{0};
  std::atomic<bool> dismissed_{false};
  int64_t first_ticket_ = 0;
  const void* work_ = nullptr;
  void (*call_)(const void*, int, int) = nullptr;
  std::vector<Helper*> helpers_;
};

}  // namespace gla::cpu
