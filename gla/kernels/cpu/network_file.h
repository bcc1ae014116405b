// A fused network's file, mapped, and checked so that no operation can leave its memory.
#pragma once

#include <memory>
#include <vector>

#include "network_format.h"

namespace gla::cpu {

class NetworkFile {
 public:
  // Throws std::runtime_error.
  explicit NetworkFile(const char* path);

  const float* floats() const { return static_cast<const float*>(mapping_.get()); }

  int workspace_floats = 0;
  std::vector<Matrix> inputs, outputs;
  std::vector<Operation> operations;

 private:
  struct Unmap {
    size_t bytes;
    void operator()(void* address) const;
  };

  void check_matrix(const Matrix& matrix, int column_padding = 1) const;
  void check_constant(const Matrix& matrix, int rows, size_t columns) const;
  void check_operation(const Operation& operation) const;

  std::unique_ptr<void, Unmap> mapping_{nullptr, {0}};
};

}  // namespace gla::cpu
