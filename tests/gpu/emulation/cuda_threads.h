// Enough of CUDA C++ for g++ to compile the kernels, with a fibre for each CUDA thread.
//
// A warp runs as far as it can before the next one starts, in an order that flips from block to
// block, and shared memory starts as NaN. So a missing barrier gives wrong results every time.
// Blocks run one after another: races between them cannot be seen here.
#pragma once

#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>
#include <memory>
#include <vector>

#define __device__
#define __global__ __attribute__((visibility("default")))
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static __attribute__((section("emulated_shared")))

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};
struct alignas(16) float4 {
  float x, y, z, w;
};
inline struct {
  unsigned x, y;
} threadIdx, blockIdx, blockDim;

extern char __start_emulated_shared[], __stop_emulated_shared[];

namespace emulation {

enum class State { kReady, kAtWarp, kAtBlock, kDone };
constexpr size_t kStackBytes = 64 << 10;

struct Copy {
  uint4* to;
  const uint4* from;
  int group;
};

struct Fibre {
  jmp_buf resume;
  std::unique_ptr<char[]> stack;
  State state;
  int line;                // of the call that it waits in
  unsigned exchanges = 0;  // its parity picks the mailbox, so one wait an exchange is enough
  unsigned mailbox[2][6];
  std::vector<Copy> copies;  // on their way to shared memory
  int copy_groups;
};

inline Fibre fibres[1024];
inline jmp_buf scheduler;
inline std::function<void()> kernel;
inline unsigned followers;  // threads of this block that waited for the launch before

inline void wait(State state, int line) {
  Fibre& self = fibres[threadIdx.x];
  self.state = state;
  self.line = line;
  if (!_setjmp(self.resume)) _longjmp(scheduler, 1);
}

__attribute__((noinline)) inline void resume(unsigned thread) {
  threadIdx.x = thread;
  Fibre& fibre = fibres[thread];
  if (_setjmp(scheduler)) return;
  if (fibre.stack) _longjmp(fibre.resume, 1);
  static ucontext_t context;
  fibre.stack.reset(new char[kStackBytes]);
  getcontext(&context);
  context.uc_stack = {fibre.stack.get(), 0, kStackBytes};
  makecontext(
      &context,
      [] {
        for (;; wait(State::kDone, 0)) kernel();
      },
      0);
  setcontext(&context);
}

// Frees `count` threads if all wait at one call of this kind.
inline bool release(Fibre* first, unsigned count, State state) {
  const auto is_there = [&](const Fibre& f) { return f.state == state && f.line == first->line; };
  if (!std::all_of(first, first + count, is_there)) return false;
  for (Fibre* fibre = first; fibre < first + count; ++fibre) fibre->state = State::kReady;
  return true;
}

// Returns false if threads diverge at a barrier or a warp-wide call.
inline bool run_block(bool backwards) {
  std::memset(__start_emulated_shared, 0xff, __stop_emulated_shared - __start_emulated_shared);
  const unsigned threads = blockDim.x;
  for (Fibre* fibre = fibres; fibre < fibres + threads; ++fibre) {
    fibre->state = State::kReady;
    fibre->exchanges = fibre->copy_groups = 0;
    fibre->copies.clear();
  }
  do {
    for (unsigned i = 0; i < threads; i += 32) {
      const unsigned first = backwards ? threads - 32 - i : i;
      do {
        for (unsigned lane = 0; lane < 32; ++lane) resume(first + (backwards ? 31 - lane : lane));
      } while (release(fibres + first, 32, State::kAtWarp));
    }
  } while (release(fibres, threads, State::kAtBlock));
  if (release(fibres, threads, State::kDone)) return true;
  for (Fibre& fibre : fibres) fibre.stack.reset();
  return false;
}

// Posts this lane's words, waits for the warp, and returns a way to read any lane's.
inline auto exchange(std::initializer_list<unsigned> words, int line) {
  Fibre* warp = fibres + threadIdx.x / 32 * 32;
  const unsigned box = fibres[threadIdx.x].exchanges++ % 2;
  std::copy(words.begin(), words.end(), fibres[threadIdx.x].mailbox[box]);
  wait(State::kAtWarp, line);
  return [warp, box](int lane, int word) { return warp[lane].mailbox[box][word]; };
}

template <typename To, typename From>
To bits_of(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

inline float half_in(unsigned pair, int which) {
  static const std::unique_ptr<float[]> table = [] {
    auto values = std::make_unique<float[]>(65536);
    for (int i = 0; i < 65536; ++i) values[i] = bits_of<_Float16>(static_cast<unsigned short>(i));
    return values;
  }();
  return table[pair >> 16 * which & 0xffff];
}

}  // namespace emulation

using std::max;
using std::min;
#define __syncthreads() emulation::wait(emulation::State::kAtBlock, __LINE__)
#define __syncwarp() emulation::wait(emulation::State::kAtWarp, __LINE__)
#define __expf expf
#define __popc __builtin_popcount
inline float __fdividef(float a, float b) { return a / b; }
inline float __int_as_float(int bits) { return emulation::bits_of<float>(bits); }
inline int atomicAdd(int* total, int amount) { return (*total += amount) - amount; }
inline void atomicOr(unsigned long long* mask, unsigned long long bits) { *mask |= bits; }

template <typename T>
T __shfl_xor_sync(unsigned, T value, int distance, int line = __builtin_LINE()) {
  const auto read = emulation::exchange({emulation::bits_of<unsigned>(value)}, line);
  return emulation::bits_of<T>(read(threadIdx.x % 32 ^ distance, 0));
}

inline unsigned __ballot_sync(unsigned, bool vote, int line = __builtin_LINE()) {
  const auto read = emulation::exchange({vote}, line);
  unsigned votes = 0;
  for (int lane = 0; lane < 32; ++lane) votes |= read(lane, 0) << lane;
  return votes;
}

inline void follow_previous_launch() { ++emulation::followers; }

// A GPU would ignore a bad address. Here it meets a guard page.
inline void prefetch(const void* address) { (void)*static_cast<const volatile char*>(address); }

// The target is spoilt at once and filled only by the wait, so a read on either side shows.
inline void copy_async(uint4* to, const uint4* from) {
  emulation::Fibre& self = emulation::fibres[threadIdx.x];
  *to = {~0u, ~0u, ~0u, ~0u};
  self.copies.push_back({to, from, self.copy_groups});
}

inline void commit_copies() { ++emulation::fibres[threadIdx.x].copy_groups; }

template <int kPending>
void wait_for_copies() {
  emulation::Fibre& self = emulation::fibres[threadIdx.x];
  auto copy = self.copies.begin();
  for (; copy != self.copies.end() && copy->group < self.copy_groups - kPending; ++copy)
    *copy->to = *copy->from;
  self.copies.erase(self.copies.begin(), copy);
}

inline unsigned short half_from_float(float value) {
  return emulation::bits_of<unsigned short>(static_cast<_Float16>(value));
}

// Both forms of mma, by the PTX manual's fragment tables. Lane 4 g + t holds, in pairs along k:
//   A: rows g, g + 8, g, g + 8 at k = 2 t, 2 t, 2 t + 8, 2 t + 8
//   B: column g at k = 2 t, 2 t + 8
//   C: rows g, g, g + 8, g + 8 at columns 2 t, 2 t + 1, 2 t, 2 t + 1
// With a depth of 8, only the registers for k below 8 exist.
template <int kDepth>
void emulate_mma(float (&sums)[4], std::initializer_list<unsigned> a_then_b) {
  const auto read = emulation::exchange(a_then_b, __LINE__);
  const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  for (int i = 0; i < 4; ++i) {
    const int column = 2 * t + i % 2;
    for (int k = 0; k < kDepth; k += 2) {
      const unsigned left = read(4 * g + k % 8 / 2, i / 2 + k / 8 * 2);
      const unsigned right = read(4 * column + k % 8 / 2, kDepth / 4 + k / 8);
      sums[i] += emulation::half_in(left, 0) * emulation::half_in(right, 0) +
                 emulation::half_in(left, 1) * emulation::half_in(right, 1);
    }
  }
}

inline void mma_m16n8k8(float (&sums)[4], unsigned a0, unsigned a1, unsigned b) {
  emulate_mma<8>(sums, {a0, a1, b});
}

inline void mma_m16n8k16(float (&sums)[4], const uint4& a, unsigned b0, unsigned b1) {
  emulate_mma<16>(sums, {a.x, a.y, a.z, a.w, b0, b1});
}
