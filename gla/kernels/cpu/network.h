// The fused part of an encoder: its transformer blocks and convolutions, as one native call.
#pragma once

#include <atomic>

#include "isa.h"
#include "network_file.h"
#include "table.h"
#include "team.h"

namespace gla::cpu {

// Safe to share between threads, and across fork.
class Network {
 public:
  Network(const Isa& isa, const char* path) : isa_(isa), file_(path) {}
  ~Network() { delete spare_.load(); }

  const std::vector<Matrix>& inputs() const { return file_.inputs; }
  const std::vector<Matrix>& outputs() const { return file_.outputs; }

  // Each pointer is to one dense matrix: [photos, inputs] and [photos, outputs]. If `seconds`
  // [operation kinds] is not null, the time that each kind took for the first photo is added to it.
  void run(int photos, const float* const* inputs, float* const* outputs, int threads,
           double* seconds = nullptr) const;

 private:
  // Kept between calls, since fresh pages would cost a twentieth of a photo's time.
  struct Memory {
    std::vector<Table<float>> workspaces;  // one for each photo in flight
    std::vector<Table<float>> scratches;   // one for each thread
  };

  int most_block_rows(const Operation& operation) const;
  size_t scratch_floats(const Operation& operation) const;
  void run_operation(const Operation& operation, Team& team, float* workspace,
                     Table<float>* scratches) const;

  const Isa& isa_;
  const NetworkFile file_;
  mutable std::atomic<Memory*> spare_{nullptr};
};

// Multiply-accumulates a second of the int8 tile, on data that stays in the L1 cache.
double measure_int8_peak(const Isa& isa, int threads);

}  // namespace gla::cpu
