#include "photos/formats.h"

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <optional>

namespace gla {
namespace {

using namespace std::string_view_literals;

bool holds(std::string_view file, size_t at, std::initializer_list<std::string_view> choices) {
  return at <= file.size() && std::any_of(choices.begin(), choices.end(), [&](auto choice) {
           return file.substr(at, choice.size()) == choice;
         });
}

FileFormat format_of_brands(std::string_view file) {
  if (holds(file, 8, {"avif", "avis"})) return FileFormat::kAvif;
  if (holds(file, 8, {"heic", "heix", "heim", "heis", "hevc", "hevx", "hevm", "hevs"})) {
    return FileFormat::kHeic;
  }
  if (!holds(file, 8, {"mif1", "msf1"})) return FileFormat::kUnknown;
  for (size_t at = 16; at < 64; at += 4) {
    if (holds(file, at, {"avif", "avis"})) return FileFormat::kAvif;
  }
  return FileFormat::kHeic;
}

// 0 if it lies past the end.
uint64_t number_at(std::string_view file, uint64_t at, size_t bytes, bool big_endian) {
  if (at > file.size() || bytes > file.size() - at) return 0;
  uint64_t number = 0;
  for (size_t i = 0; i < bytes; ++i) {
    number = number << 8 | static_cast<uint8_t>(file[at + (big_endian ? i : bytes - 1 - i)]);
  }
  return number;
}

// The first value of a tag of the first picture.
std::optional<uint64_t> tiff_tag(std::string_view tiff, uint64_t tag) {
  const auto read = [&](uint64_t at, size_t bytes) {
    return number_at(tiff, at, bytes, tiff[0] == 'M');
  };
  const size_t word = read(2, 2) == 43 ? 8 : 4, count_bytes = word == 8 ? 8 : 2;  // 43 is BigTIFF
  const uint64_t folder = read(word, word);
  uint64_t left = read(folder, count_bytes);
  // An entry is tag, type, count, and then the values or, if they do not fit, their place.
  for (uint64_t at = folder + count_bytes; left > 0 && at < tiff.size();
       --left, at += 4 + 2 * word) {
    if (read(at, 2) != tag) continue;
    const size_t bytes = read(at + 2, 2) == 4 ? 4 : 2;  // 4 is LONG
    const uint64_t values = at + 4 + word;
    return read(read(at + 4, word) <= word / bytes ? values : read(values, word), bytes);
  }
  return std::nullopt;
}

}  // namespace

FileFormat format_of(std::string_view file) {
  if (holds(file, 0, {"\xff\xd8\xff"})) return FileFormat::kJpeg;
  if (holds(file, 0, {"\x89PNG\r\n\x1a\n"})) return FileFormat::kPng;
  if (holds(file, 0, {"RIFF"}) && holds(file, 8, {"WEBP"})) return FileFormat::kWebp;
  if (holds(file, 0, {"II*\0"sv, "II+\0"sv, "MM\0*"sv, "MM\0+"sv})) return FileFormat::kTiff;
  if (holds(file, 0, {"BM"}) && holds(file, 15, {"\0\0\0"sv})) return FileFormat::kBmp;
  if (holds(file, 0, {"GIF87a", "GIF89a"})) return FileFormat::kGif;
  return holds(file, 4, {"ftyp"}) ? format_of_brands(file) : FileFormat::kUnknown;
}

std::string with_metadata_first(std::string_view png) {
  constexpr size_t kSignature = 8, kFrame = 12;  // a chunk is length, type, data, checksum
  size_t first_pixels = 0;
  std::string late;
  for (size_t at = kSignature; at + kFrame <= png.size();) {
    const size_t length = number_at(png, at, 4, true);
    if (length > png.size() - at - kFrame) break;
    const std::string_view chunk = png.substr(at, length + kFrame);
    if (!first_pixels && holds(chunk, 4, {"IDAT"})) first_pixels = at;
    const bool may_orient = holds(chunk, 4, {"eXIf"}) ||
                            (holds(chunk, 4, {"tEXt", "zTXt", "iTXt"}) &&
                             holds(chunk, 8, {"Raw profile type exif", "XML:com.adobe.xmp"}));
    if (first_pixels && may_orient) late += chunk;
    at += chunk.size();
  }
  return late.empty() ? late : std::string(png).insert(first_pixels, late);
}

TiffTraits traits_of_tiff(std::string_view tiff) {
  constexpr uint64_t kCompression = 259, kOldJpeg = 6, kJpeg = 7;
  constexpr uint64_t kPhotometric = 262, kYcbcr = 6;
  constexpr uint64_t kExtraSamples = 338, kUnspecified = 0;
  const auto compression = tiff_tag(tiff, kCompression);
  return {tiff_tag(tiff, kPhotometric) == kYcbcr && compression != kOldJpeg && compression != kJpeg,
          tiff_tag(tiff, kExtraSamples) == kUnspecified};
}

}  // namespace gla
