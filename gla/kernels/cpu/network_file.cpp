#include "network_file.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <stdexcept>

namespace gla::cpu {
namespace {

// Small enough that no product of two sizes, as the kernels form them, overflows.
constexpr int kMostRows = 1 << 24, kMostColumns = 1 << 17, kMostKeys = 1 << 14, kWidestWindow = 64;

void require(bool is_sound) {
  if (!is_sound) throw std::runtime_error("it is not a sound fused network");
}

bool is_within(int64_t value, int64_t least, int64_t most) {
  return least <= value && value <= most;
}

}  // namespace

void NetworkFile::Unmap::operator()(void* address) const { munmap(address, bytes); }

NetworkFile::NetworkFile(const char* path) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path, "rbe"), std::fclose);
  struct stat status;
  if (!file || fstat(fileno(file.get()), &status)) throw std::runtime_error(std::strerror(errno));
  const size_t bytes = status.st_size;
  NetworkHeader header;
  require(std::fread(&header, sizeof header, 1, file.get()) == 1);
  require(std::memcmp(header.magic, kNetworkMagic, sizeof kNetworkMagic) == 0);
  if (header.version != kNetworkVersion) {
    throw std::runtime_error("its format is newer than this gla reads; upgrade gla");
  }
  const auto read = [&](auto& records, int count) {
    require(is_within(count, 1, bytes / sizeof records[0]));
    records.resize(count);
    require(std::fread(records.data(), sizeof records[0], count, file.get()) == records.size());
  };
  read(inputs, header.inputs), read(outputs, header.outputs), read(operations, header.operations);
  workspace_floats = header.workspace_floats;

  void* address = mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, fileno(file.get()), 0);
  if (address == MAP_FAILED) throw std::runtime_error(std::strerror(errno));
  mapping_ = {address, {bytes}};

  for (const auto* ends : {&inputs, &outputs}) {
    for (const Matrix& matrix : *ends) check_matrix(matrix), require(!matrix.is_constant);
  }
  for (const Operation& operation : operations) check_operation(operation);
}

void NetworkFile::check_matrix(const Matrix& matrix, int column_padding) const {
  require(is_within(matrix.rows, 1, kMostRows) && is_within(matrix.columns, 1, 16 * kMostColumns));
  require(matrix.offset >= 0 && matrix.stride >= matrix.columns);
  const int64_t floats = matrix.is_constant ? static_cast<int64_t>(mapping_.get_deleter().bytes / 4)
                                            : workspace_floats;
  const int64_t last_row = matrix.offset + int64_t{matrix.rows - 1} * matrix.stride;
  require(last_row + padded(matrix.columns, column_padding) <= floats);
}

void NetworkFile::check_constant(const Matrix& matrix, int rows, size_t columns) const {
  check_matrix(matrix);
  require(matrix.is_constant && matrix.rows == rows);
  require(static_cast<size_t>(matrix.columns) == columns && matrix.stride == matrix.columns);
}

void NetworkFile::check_operation(const Operation& operation) const {
  const Matrix &result = operation.result, &source = operation.source;
  check_matrix(result, kColumnPadding), check_matrix(source);
  const int columns = padded(result.columns, kColumnPadding);
  require(!result.is_constant && result.stride >= columns);
  require(columns <= kMostColumns && source.columns <= kMostColumns);
  require(is_within(operation.kind, kInt8Product, kMaxPool));

  if (operation.kind == kAttention) {
    const Matrix &keys = operation.keys, &values = operation.values;
    check_matrix(keys), check_matrix(values);
    require(source.rows == result.rows && keys.rows == values.rows && keys.rows <= kMostKeys);
    for (const Matrix* part : {&source, &keys, &values}) require(part->columns == result.columns);
    require(operation.heads > 0 && result.columns % operation.heads == 0);
    return require(result.columns <= kMostKeys);
  }

  const Window& window = operation.window;
  for (int axis = 0; axis < 2; ++axis) {
    for (const int32_t* sizes : {window.kernel, window.strides, window.dilations}) {
      require(is_within(sizes[axis], 1, kWidestWindow));
    }
    require(is_within(window.padding[axis], 0, kMostRows) && window.source_size[axis] > 0);
  }
  require(int64_t{window.source_size[0]} * window.source_size[1] == source.rows);
  require(window.result_width > 0 && is_within(operation.activation, kNoActivation, kGated));
  const int depth = depth_of(operation);
  require(depth <= kMostColumns);
  check_constant(operation.input_affine, 2, padded(source.columns, kGroupInputs));
  const Matrix& residual = operation.residual;
  if (residual.rows) {
    check_matrix(residual, kColumnPadding);
    require(residual.rows == result.rows && residual.columns == result.columns);
  } else {
    require(!residual.offset && !residual.stride);
  }
  if (operation.kind >= kWinograd) check_matrix(source, kPanelColumns);  // read as whole vectors
  if (!has_weights(operation)) return require(source.columns == result.columns);
  if (operation.kind == kWinograd) {
    require(result.rows % window.result_width == 0);
    for (int axis = 0; axis < 2; ++axis) {
      require(window.kernel[axis] == 3 && window.strides[axis] == 1 && window.dilations[axis] == 1);
    }
  }

  const bool is_int8 = operation.kind == kInt8Product;
  check_constant(operation.weights, columns / kPanelColumns,
                 is_int8 ? int8_panel_bytes(depth) / 4 : size_t{kPanelColumns} * depth);
  check_constant(operation.output_affine, 2, columns);
}

}  // namespace gla::cpu
