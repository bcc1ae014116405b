#include "bundle/safetensors.h"

#include <cstring>

#include "failure.h"

namespace gla::capi {
namespace {

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "safetensors files are little-endian");
constexpr uint64_t kLargestHeader = 1 << 20;

using Dimensions = Safetensors::Dimensions;

std::string describe(const std::string& type, const Dimensions& dimensions) {
  std::string text;
  for (int64_t size : dimensions) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return type + " [" + text + "]";
}

Dimensions integers(const Json& list) {
  Dimensions values;
  for (const Json& item : list.items()) values.push_back(item.integer());
  return values;
}

template <typename Bits>
bool all_finite(std::string_view bytes, Bits exponent) {
  int overflows = 0;
  for (size_t at = 0; at < bytes.size(); at += sizeof(Bits)) {
    Bits bits;
    std::memcpy(&bits, bytes.data() + at, sizeof bits);
    overflows |= (bits & exponent) == exponent;
  }
  return !overflows;
}

Json take_header(std::string_view& file) {
  uint64_t size = UINT64_MAX;
  if (file.size() >= sizeof size) {
    std::memcpy(&size, file.data(), sizeof size);
    file.remove_prefix(sizeof size);
  }
  if (size > file.size() || size > kLargestHeader) {
    throw Failure(GLA_BAD_BUNDLE, "not a safetensors file: its header's size is wrong");
  }
  const std::string_view header = file.substr(0, size);
  file.remove_prefix(size);
  return Json::parse(header);
}

}  // namespace

Safetensors::Safetensors(std::string_view file) : data_(file), header_(take_header(data_)) {}

Dimensions Safetensors::shape_of(const std::string& name) const {
  return integers(header_[name]["shape"]);
}

std::string_view Safetensors::find(const std::string& name, const std::string& type,
                                   const Dimensions& expected) const {
  const Json entry = header_[name];
  const std::string found = describe(entry["dtype"].string(), shape_of(name));
  if (const std::string wanted = describe(type, expected); found != wanted) {
    throw Failure(GLA_BAD_BUNDLE, name + " is " + found + ", but the manifest implies " + wanted);
  }
  int64_t size = type == "F32" ? 4 : type == "F16" ? 2 : 1;
  for (int64_t dimension : expected) size *= dimension;
  const Dimensions range = integers(entry["data_offsets"]);
  if (range.size() != 2 || range[1] - range[0] != size ||
      static_cast<uint64_t>(range[1]) > data_.size()) {
    throw Failure(GLA_BAD_BUNDLE, "the data_offsets of " + name + " do not fit it or the file");
  }
  const std::string_view bytes = data_.substr(range[0], size);
  if ((type == "F16" && !all_finite<uint16_t>(bytes, 0x7c00)) ||
      (type == "F32" && !all_finite<uint32_t>(bytes, 0x7f800000))) {
    throw Failure(GLA_BAD_BUNDLE, name + " holds NaN or infinity");
  }
  return bytes;
}

}  // namespace gla::capi
