#include "photos/resize.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

namespace gla {
namespace {

constexpr double kLobes = 3;
constexpr double kPi = 3.14159265358979323846;
constexpr int kFractionBits = 22;  // leaves an int32 room for 8 bits, a sign and overshoot
constexpr int32_t kOne = 1 << kFractionBits;

double sinc(double x) { return x == 0 ? 1 : std::sin(kPi * x) / (kPi * x); }
double lanczos(double x) { return std::abs(x) < kLobes ? sinc(x) * sinc(x / kLobes) : 0; }

uint8_t level_of(int32_t sum) {
  return static_cast<uint8_t>(std::clamp((sum + kOne / 2) >> kFractionBits, 0, 255));
}

// Each pass rounds to 8 bits, so their order shows. This is the order in gla/photos/pixels.py.
bool height_goes_first(int width, int height, int size) {
  return height > size && height - size > 2 * (width - size);
}

}  // namespace

SquareResizer::SquareResizer(int width, int height, Orientation orientation, int size)
    : orientation_(orientation),
      size_(size),
      across_(filters(width, size, orientation.mirror_x)),
      down_(filters(height, size, orientation.mirror_y)),
      across_first_(orientation.transpose ? height_goes_first(height, width, size)
                                          : !height_goes_first(width, height, size)),
      row_bytes_(size_t{3} * (across_first_ ? size : width)),
      sums_(row_bytes_),
      between_(row_bytes_),
      square_(size_t{3} * size * size) {
  for (const Filter& filter : down_) rows_kept_ = std::max(rows_kept_, filter.weights.size());
  ring_.resize(rows_kept_ * row_bytes_);
}

std::vector<SquareResizer::Filter> SquareResizer::filters(int length, int size, bool mirrored) {
  const double step = static_cast<double>(length) / size;
  const double stretch = std::max(step, 1.0);
  std::vector<Filter> all(size);
  std::vector<double> exact;
  for (int out = 0; out < size; ++out) {
    Filter& filter = all[mirrored ? size - 1 - out : out];
    if (length == size) {
      filter = {out, {kOne}};
    } else {
      const double centre = (out + 0.5) * step;
      filter.first = std::max(static_cast<int>(centre - kLobes * stretch + 0.5), 0);
      const int end = std::min(static_cast<int>(centre + kLobes * stretch + 0.5), length);
      exact.clear();
      for (int in = filter.first; in < end; ++in) {
        exact.push_back(lanczos((in - centre + 0.5) * (1 / stretch)));
      }
      const double total = std::accumulate(exact.begin(), exact.end(), 0.0);
      filter.weights.reserve(exact.size());
      for (double weight : exact) {
        filter.weights.push_back(static_cast<int32_t>(std::lround(weight / total * kOne)));
      }
    }
    if (mirrored) {
      filter.first = length - filter.end();
      std::reverse(filter.weights.begin(), filter.weights.end());
    }
  }
  return all;
}

uint8_t* SquareResizer::kept_row(int y) { return &ring_[y % rows_kept_ * row_bytes_]; }

void SquareResizer::add_row(const uint8_t* rgb) {
  if (across_first_) {
    resize_across(rgb, kept_row(rows_in_));
  } else {
    std::memcpy(kept_row(rows_in_), rgb, row_bytes_);
  }
  ++rows_in_;
  for (; rows_out_ < size_ && down_[rows_out_].end() <= rows_in_; ++rows_out_) {
    uint8_t* out = &square_[size_t{3} * size_ * rows_out_];
    resize_down(down_[rows_out_], across_first_ ? out : between_.data());
    if (!across_first_) resize_across(between_.data(), out);
  }
}

void SquareResizer::resize_across(const uint8_t* in, uint8_t* out) const {
  for (const Filter& filter : across_) {
    const uint8_t* pixel = in + 3 * filter.first;
    int32_t red = 0, green = 0, blue = 0;
    for (int32_t weight : filter.weights) {
      red += weight * pixel[0];
      green += weight * pixel[1];
      blue += weight * pixel[2];
      pixel += 3;
    }
    *out++ = level_of(red);
    *out++ = level_of(green);
    *out++ = level_of(blue);
  }
}

void SquareResizer::resize_down(const Filter& filter, uint8_t* out) {
  const size_t count = row_bytes_;
  int32_t* sums = sums_.data();
  std::fill_n(sums, count, 0);
  int y = filter.first;
  for (int32_t weight : filter.weights) {
    const uint8_t* row = kept_row(y++);
    for (size_t i = 0; i < count; ++i) sums[i] += weight * row[i];
  }
  for (size_t i = 0; i < count; ++i) out[i] = level_of(sums[i]);
}

std::vector<uint8_t> SquareResizer::upright() const {
  std::vector<uint8_t> turned(square_.size());
  const size_t size = size_;
  for (size_t y = 0; y < size; ++y) {
    for (size_t x = 0; x < size; ++x) {
      const size_t column = orientation_.mirror_x ? size - 1 - x : x;
      const size_t row = orientation_.mirror_y ? size - 1 - y : y;
      const size_t to = orientation_.transpose ? column * size + row : row * size + column;
      std::memcpy(&turned[3 * to], &square_[3 * (y * size + x)], 3);
    }
  }
  return turned;
}

}  // namespace gla
