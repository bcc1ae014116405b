// The arithmetic, compiled once for each instruction set and chosen at run time.
// The decoder's unit of work is a panel (see core/columns.h) that is four vectors wide.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <vector>

#include "network_format.h"

#if defined(__x86_64__) && __has_include(<avxvnniintrin.h>)
#define GLA_HAS_VNNI
#endif

namespace gla::cpu {

// The most rows of one product. Their inputs stay in the L2 cache while the weights stream by.
constexpr int kMaxRows = 96;
constexpr int kMaxPanelWidth = 64;
// Bytes that a product prefetches ahead. Weights are followed by kFetchSlack, to stay in bounds.
constexpr int kFetchAhead = 4096;
constexpr int kFetchSlack = 32768;

struct Product {
  const void* panel;  // [depth, panel width]
  bool half;
  int depth;
  const float* inputs;  // [rows, input_stride]
  size_t input_stride;
  int rows;
  float* outputs;  // [rows, output_stride], of which one panel's width is written
  size_t output_stride;
};

// An int8 product takes this many inputs at a time.
constexpr int kByteStep = 8;

// A byte stands for low + step * byte.
struct ByteRange {
  float low;
  float step;
};

struct ByteProduct {
  const int8_t* panel;  // [steps, 4 vectors, 2 halves of a step, lanes, 4 inputs]
  const float* scales;  // [panel width]
  const float* totals;  // [panel width] the sum of each column's int8 weights
  int steps;
  const uint8_t* inputs;  // [rows, input_stride]
  size_t input_stride;
  const ByteRange* ranges;  // [rows]
  int rows;
  float* outputs;  // as in Product
  size_t output_stride;
};

struct Context {
  const float* attention;  // [rows]
  const float* values;     // [rows, stride], at this panel's columns
  size_t stride;
  int rows;
};

struct Softmax {
  float largest;
  float sum;  // of exp(logit - largest)
};

constexpr int kMostTileRows = 12;
constexpr int kRowsAPart = 2;  // an int8 tile may be this much shorter, or a multiple of it

// Two vectors of columns of a fused network's int8 product, for up to a tile's rows.
struct ByteTile {
  const uint8_t* inputs;  // [groups, rows, steps, 4]
  const int8_t* weights;  // the first column, in its panel's first line
  int depth;
  float* sums;           // [rows, 2 vectors], aligned; it gets int32s
  const void* upcoming;  // to fetch meanwhile
  int lines_a_group;
  int rows;  // or more, for a whole tile
};

// The floats of a row in a Winograd task's scratch. The extra line spreads rows over cache sets.
constexpr int winograd_width(int columns) {
  return padded(columns, kColumnPadding) + kLine / sizeof(float);
}

// One thread's share of an operation of a fused network.
struct Task {
  const Operation* operation;
  const float* file;
  float* workspace;
  float* scratch;
  int first_row, end_row;
  int first_column, end_column;
  bool streams_rows;  // the weights stay in the cache, and the rows after these come next
  void (*sum_tile)(const ByteTile& tile);
};

struct Isa {
  const char* name;
  int lanes;
  // Sums in the order of depth at any row count, so a row's bits don't depend on its batch.
  void (*multiply)(const Product& product);
  // Its integer sums are exact, so all instruction sets give the same bits.
  void (*multiply_bytes)(const ByteProduct& product);
  // Reads and writes whole vectors. A value that is not finite makes the range NaN.
  ByteRange (*quantise)(const float* values, int count, uint8_t* bytes);
  // One panel: gates = fresh + recurrent + the attention-weighted values, then the LSTM update.
  void (*update_cell)(const float* fresh, const float* recurrent, const Context& context,
                      const float* old_cell, float* cell, float* output);
  // score . tanh(query + key), over a whole number of vectors.
  float (*relevance)(const float* query, const float* key, const float* score, int width);
  // Adds the bias to one panel of logits in place.
  Softmax (*finish_logits)(float* logits, const float* bias);

  int network_tile_rows;
  // Exact, so all instruction sets give the same sums.
  void (*sum_tile)(const ByteTile& tile);
  void (*run_task)(const Task& task);

  int panel_width() const { return 4 * lanes; }
};

extern const Isa kPortable, kAvx2, kAvx512;

// All that VNNI changes.
struct VnniKernels {
  decltype(Isa::multiply_bytes) multiply_bytes;
  decltype(Isa::sum_tile) sum_tile;
};
extern const VnniKernels kAvx2Vnni, kAvx512Vnni;

// What this CPU can run, fastest first.
std::vector<const Isa*> supported_isas();

}  // namespace gla::cpu
