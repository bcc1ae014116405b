// Rows of zeroed memory, aligned for vectors.
#pragma once

#include <cstddef>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <new>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace gla::cpu {

template <typename T>
class Table {
 public:
  Table() = default;
  Table(size_t rows, size_t width) : width_(width) {
    constexpr size_t kHugePage = size_t{2} << 20;
    const size_t wanted = rows * width * sizeof(T);
    const size_t alignment = wanted >= kHugePage ? kHugePage : 64;
    const size_t bytes = (wanted / alignment + 1) * alignment;
    data_.reset(static_cast<T*>(std::aligned_alloc(alignment, bytes)));
    if (!data_) throw std::bad_alloc();
#ifdef __linux__
    // Streaming weights through small pages costs a TLB miss every 4 KB.
    if (alignment == kHugePage) madvise(data_.get(), bytes, MADV_HUGEPAGE);
#endif
    std::memset(data_.get(), 0, wanted);
  }

  T* operator[](size_t row) { return data_.get() + row * width_; }
  const T* operator[](size_t row) const { return data_.get() + row * width_; }
  size_t width() const { return width_; }

 private:
  struct Free {
    void operator()(T* data) const { std::free(data); }
  };
  std::unique_ptr<T, Free> data_;
  size_t width_ = 0;
};

}  // namespace gla::cpu
