// Lanczos resizing with the same integer arithmetic as the Python package, so that equal pixels
// give an equal square in both.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace gla {

// What an EXIF orientation does to the stored pixels: first the mirrors, then the transpose.
struct Orientation {
  explicit Orientation(int exif = 1)
      : mirror_x(exif == 2 || exif == 3 || exif == 7 || exif == 8),
        mirror_y(exif == 3 || exif == 4 || exif == 6 || exif == 7),
        transpose(exif >= 5 && exif <= 8) {}
  bool mirror_x, mirror_y, transpose;
};

// Takes a photo row by row, as it is stored, and gives the bits that turning it upright and then
// resizing it would. It keeps only the rows under one filter.
class SquareResizer {
 public:
  SquareResizer(int width, int height, Orientation orientation, int size);

  void add_row(const uint8_t* rgb);      // [width, 3]
  std::vector<uint8_t> upright() const;  // [size, size, 3], after the last row

 private:
  struct Filter {
    int first;                     // input position of weights[0]
    std::vector<int32_t> weights;  // fixed point; they sum to one
    int end() const { return first + static_cast<int>(weights.size()); }
  };

  static std::vector<Filter> filters(int length, int size, bool mirrored);
  void resize_across(const uint8_t* in, uint8_t* out) const;
  void resize_down(const Filter& filter, uint8_t* out);
  uint8_t* kept_row(int y);

  Orientation orientation_;
  int size_;
  std::vector<Filter> across_, down_;  // [size] each
  bool across_first_;
  size_t row_bytes_;  // of a kept row
  size_t rows_kept_ = 0;
  std::vector<uint8_t> ring_;     // [rows_kept_, row_bytes_]
  std::vector<int32_t> sums_;     // [row_bytes_]
  std::vector<uint8_t> between_;  // [row_bytes_] from one pass to the other
  std::vector<uint8_t> square_;   // [size, size, 3] in the stored orientation
  int rows_in_ = 0, rows_out_ = 0;
};

}  // namespace gla
