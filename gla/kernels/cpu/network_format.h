// The file of a fused network, which gla/export/fused writes and docs/kernels.md describes. It is
// the same for every instruction set, so it is mapped and used as it lies.
#pragma once

#include <cstddef>
#include <cstdint>

namespace gla::cpu {

constexpr char kNetworkMagic[8] = {'g', 'l', 'a', 'f', 'u', 's', 'e', 'd'};
constexpr int kNetworkVersion = 1;

// Weights lie in panels of 16 columns, and a product's columns are padded to two panels.
constexpr int kPanelColumns = 16, kColumnPadding = 32;
// Inputs are taken in groups. Step s of a group holds its inputs s, 16 + s, 32 + s and 48 + s.
constexpr int kGroupInputs = 64, kGroupSteps = 16;
// An int8 panel is made of lines: one of int32 that cancels the inputs' zero point, then for each
// group one of int16 pairs that does the same for its two halves, and one for each step.
constexpr int kLine = 64, kGroupBytes = (1 + kGroupSteps) * kLine;
constexpr int kZeroPoint = 128;
// A Winograd patch is a square of inputs, and gives a smaller square of results.
constexpr int kPatchSide = 6, kPatchResults = 4, kPatchPoints = kPatchSide * kPatchSide;

// Of floats, in one photo's workspace or in the file.
struct Matrix {
  int32_t is_constant;
  int32_t offset;  // in floats
  int32_t rows;    // 0 where an operation has no such operand
  int32_t columns;
  int32_t stride;
};

// How a convolution finds its rows. Each pair is for the height, then the width.
struct Window {
  int32_t source_size[2];
  int32_t result_width;
  int32_t kernel[2];
  int32_t strides[2];
  int32_t dilations[2];
  int32_t padding[2];
};

// kWinograd is a float 3x3 convolution, whose weights have a transformed tap for each point of a
// patch. kMaxPool takes each column's largest value in an unpadded window.
enum OperationKind : int32_t {
  kInt8Product,
  kFloatProduct,
  kRowwise,
  kAttention,
  kWinograd,
  kMaxPool
};
enum Activation : int32_t { kNoActivation, kRelu, kGated };

// All but attention compute activation(product(affine(normalised(source))) + residual).
struct Operation {
  int32_t kind;
  Matrix result, source, residual;
  Matrix keys, values;  // of attention, whose queries are the source
  int32_t heads;
  float score_scale;
  Window window;
  int32_t normalises;
  float epsilon;
  Matrix input_affine;   // [2, padded source columns] scales, then shifts
  Matrix weights;        // a row for each panel
  Matrix output_affine;  // [2, padded result columns] the weights' scales, then the bias
  // The longest that half a group of int8 inputs may be, as a vector, for its 32 products with any
  // column to sum within 16 bits.
  float longest_half;
  int32_t activation;
  float gate[3];  // kGated is x * sigmoid(x * p(x * x)); these are p's coefficients
};

// Followed by the inputs' matrices, the outputs' matrices, the operations and their constants.
struct NetworkHeader {
  char magic[8];
  int32_t version;
  int32_t workspace_floats;
  int32_t inputs, outputs, operations;
};

constexpr int padded(int count, int unit) { return (count + unit - 1) / unit * unit; }

constexpr bool has_weights(const Operation& operation) {
  return operation.kind <= kFloatProduct || operation.kind == kWinograd;
}

// The inputs of one row of a product.
constexpr int depth_of(const Operation& operation) {
  const int taps = operation.window.kernel[0] * operation.window.kernel[1];
  return (operation.kind == kWinograd ? kPatchPoints : taps) *
         padded(operation.source.columns, kGroupInputs);
}

constexpr int patches_along(int results) { return padded(results, kPatchResults) / kPatchResults; }

constexpr size_t int8_panel_bytes(int depth) {
  return kLine + size_t{kGroupBytes} * (depth / kGroupInputs);
}

}  // namespace gla::cpu
