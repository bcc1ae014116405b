// The memory that photos may take while they are decoded, as in gla/photos/memory.py.
#pragma once

#include <sys/mman.h>

#include <condition_variable>
#include <cstdint>
#include <mutex>

namespace gla {

constexpr int64_t kDecodingBytes = 1'000'000'000;  // for all threads of the process

// Waits for its part of that. Whoever needs more than there is gets all of it, alone.
class MemoryReservation {
 public:
  explicit MemoryReservation(int64_t bytes) : bytes_(bytes) {
    const std::lock_guard turn(next_in_line_);  // or small photos could keep a large one out
    std::unique_lock lock(mutex_);
    given_back_.wait(lock, [&] { return taken_ == 0 || taken_ + bytes <= kDecodingBytes; });
    taken_ += bytes;
  }
  MemoryReservation(const MemoryReservation&) = delete;
  ~MemoryReservation() {
    const std::lock_guard lock(mutex_);
    taken_ -= bytes_;
    given_back_.notify_one();
  }

 private:
  int64_t bytes_;
  static inline std::mutex next_in_line_, mutex_;
  static inline std::condition_variable given_back_;
  static inline int64_t taken_ = 0;
};

// Asks the system, since a compiler may drop an allocation that is never used.
inline bool can_allocate(int64_t bytes) {
  void* block = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return block != MAP_FAILED && munmap(block, bytes) == 0;
}

}  // namespace gla
