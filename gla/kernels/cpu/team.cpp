#include "team.h"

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

Team::Team(int size) {
  try {
    for (int member = 1; member < size; ++member) {
      helpers_.emplace_back([this, member] {
        for (int waited = 0; !dismissed_.load();) {
          if (take_task(member)) {
            waited = 0;
          } else {
            wait_a_little(waited);
          }
        }
      });
    }
  } catch (...) {
    dismiss();
    throw;
  }
}

void Team::dismiss() {
  dismissed_ = true;
  for (std::thread& helper : helpers_) helper.join();
}

void Team::run_round(int tasks) {
  first_ticket_ = issued_.load();
  issued_ = first_ticket_ + tasks;
  while (take_task(0)) {
  }
  for (int waited = 0; done_.load() != first_ticket_ + tasks;) wait_a_little(waited);
}

bool Team::take_task(int member) {
  int64_t ticket = next_ticket_.load();
  do {
    if (ticket >= issued_.load()) return false;
  } while (!next_ticket_.compare_exchange_weak(ticket, ticket + 1));
  call_(work_, static_cast<int>(ticket - first_ticket_), member);
  ++done_;
  return true;
}

}  // namespace gla::cpu
