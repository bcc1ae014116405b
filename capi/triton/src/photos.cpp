#include "photos.h"

#include <openssl/evp.h>

#include <cstring>
#include <functional>
#include <memory>
#include <numeric>

#include "config.h"

namespace gla::triton {
namespace {

std::string_view buffer_of(TRITONBACKEND_Input* input, uint32_t index) {
  const void* bytes;
  uint64_t size;
  TRITONSERVER_MemoryType memory = TRITONSERVER_MEMORY_CPU;
  int64_t device = 0;
  check(TRITONBACKEND_InputBuffer(input, index, &bytes, &size, &memory, &device));
  if (memory == TRITONSERVER_MEMORY_GPU) refuse("photo must be in host memory, not on a GPU");
  return {static_cast<const char*>(bytes), size};
}

// An element of a BYTES tensor is its size in four bytes, then its content.
std::string_view take_element(std::string_view& rest) {
  uint32_t size = 0;
  if (rest.size() >= sizeof size) std::memcpy(&size, rest.data(), sizeof size);
  if (rest.size() < sizeof size + size) refuse("photo holds fewer bytes than its sizes say");
  const std::string_view element = rest.substr(sizeof size, size);
  rest.remove_prefix(sizeof size + size);
  return element;
}

}  // namespace

Photos::Photos(TRITONBACKEND_Request* request) {
  TRITONBACKEND_Input* input;
  check(TRITONBACKEND_RequestInput(request, kPhoto, &input));
  const int64_t* sides;
  uint32_t rank, buffer_count;
  check(TRITONBACKEND_InputProperties(input, nullptr, nullptr, &sides, &rank, nullptr,
                                      &buffer_count));
  shape_.assign(sides, sides + rank);

  std::string_view rest = buffer_count == 1 ? buffer_of(input, 0) : join(input, buffer_count);
  while (!rest.empty()) {
    const std::string_view file = without_base64(take_element(rest));
    gla_photo& photo = files_.emplace_back();
    photo.struct_size = sizeof photo;
    photo.data = file.data();
    photo.size = file.size();
  }
  if (files_.size() != std::accumulate(sides, sides + rank, size_t{1}, std::multiplies())) {
    refuse("photo holds " + std::to_string(files_.size()) + " files, which is not its shape");
  }
}

std::string_view Photos::join(TRITONBACKEND_Input* input, uint32_t buffer_count) {
  std::string& joined = copies_.emplace_back();
  for (uint32_t i = 0; i < buffer_count; ++i) joined += buffer_of(input, i);
  return joined;
}

// JSON cannot carry a file's bytes. No photo that libgla reads is also valid base64.
std::string_view Photos::without_base64(std::string_view file) {
  constexpr char kAlphabet[] =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/=\r\n";
  if (file.size() > INT32_MAX || file.find_first_not_of(kAlphabet) != file.npos) return file;
  const std::shared_ptr<EVP_ENCODE_CTX> decoder(EVP_ENCODE_CTX_new(), EVP_ENCODE_CTX_free);
  if (!decoder) throw std::bad_alloc();
  EVP_DecodeInit(decoder.get());
  std::string& decoded = copies_.emplace_back(file.size(), '\0');
  auto* target = reinterpret_cast<unsigned char*>(decoded.data());
  const auto* text = reinterpret_cast<const unsigned char*>(file.data());
  int size, last;
  if (EVP_DecodeUpdate(decoder.get(), target, &size, text, static_cast<int>(file.size())) < 0 ||
      EVP_DecodeFinal(decoder.get(), target + size, &last) < 0) {
    return file;
  }
  return {decoded.data(), static_cast<size_t>(size + last)};
}

}  // namespace gla::triton
