#include "team.h"

#include <unistd.h>

#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>

namespace gla::cpu {
namespace {

// Rounds are microseconds apart, too close for sleeping; yielding keeps a crowded machine moving.
void wait_a_little(int& waited) {
  if (waited >= 200) return std::this_thread::yield();
  ++waited;
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace

class Team::Helper {
 public:
  ~Helper() {
    std::unique_lock lock(mutex_);
    quits_ = true;
    lock.unlock();
    changed_.notify_one();
    thread_.join();
  }

  bool is_idle() const { return is_idle_; }

  void enter(Team& team, int member) {
    std::unique_lock lock(mutex_);
    team_ = &team, member_ = member, is_idle_ = false;
    lock.unlock();
    changed_.notify_one();
  }

  // The thread holds the mutex while it helps, so this waits for it only if it ever woke.
  void leave() {
    const std::lock_guard lock(mutex_);
    team_ = nullptr, is_idle_ = true;
  }

 private:
  void serve() {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [this] { return team_ || quits_; });
      if (quits_) return;
      team_->help(member_);
      team_ = nullptr;
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  Team* team_ = nullptr;
  int member_ = 0;
  bool is_idle_ = true, quits_ = false;
  std::thread thread_{&Helper::serve, this};
};

Team::Helper& Team::idle_helper() {
  struct Pool {
    pid_t process = getpid();
    std::vector<std::unique_ptr<Helper>> helpers;

    ~Pool() { abandon_if_forked(); }

    // A forked child lacks their threads, and so could neither wake nor join them.
    void abandon_if_forked() {
      if (process == getpid()) return;
      for (auto& helper : helpers) static_cast<void>(helper.release());
      helpers.clear();
      process = getpid();
    }
  };
  static thread_local Pool pool;
  pool.abandon_if_forked();
  for (const auto& helper : pool.helpers) {
    if (helper->is_idle()) return *helper;
  }
  return *pool.helpers.emplace_back(std::make_unique<Helper>());
}

Team::Team(int size) : queues_(size) {
  try {
    for (int member = 1; member < size; ++member) {
      helpers_.emplace_back(&idle_helper())->enter(*this, member);
    }
  } catch (...) {
    dismiss();
    throw;
  }
}

void Team::help(int member) {
  for (int waited = 0; !dismissed_.load();) {
    if (take_task(member)) {
      waited = 0;
    } else {
      wait_a_little(waited);
    }
  }
}

void Team::dismiss() {
  dismissed_ = true;
  for (Helper* helper : helpers_) helper->leave();
}

void Team::run_round(int tasks) {
  unfinished_ = tasks;
  for (int64_t member = 0, members = size(); member < members; ++member) {
    Queue& queue = queues_[member];
    const auto start_of = [&](int64_t part) { return (tasks * part + members - 1) / members; };
    queue.ticket_of_task_0 = queue.issued.load() - start_of(member);
    queue.issued = queue.ticket_of_task_0 + start_of(member + 1);
  }
  while (take_task(0)) {
  }
  for (int waited = 0; unfinished_.load();) wait_a_little(waited);
}

bool Team::take_task(int member) {
  for (size_t turn = 0; turn < queues_.size(); ++turn) {
    Queue& queue = queues_[(member + turn) % queues_.size()];
    for (int64_t ticket = queue.next_ticket.load(); ticket < queue.issued.load();) {
      if (!queue.next_ticket.compare_exchange_weak(ticket, ticket + 1)) continue;
      call_(work_, static_cast<int>(ticket - queue.ticket_of_task_0), member);
      --unfinished_;
      return true;
    }
  }
  return false;
}

}  // namespace gla::cpu
