#include "photos/formats.h"

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <optional>

#include "photos/common.h"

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

size_t word_bytes_of(std::string_view tiff) {
  return number_at(tiff, 2, 2, tiff[0] == 'M') == 43 ? 8 : 4;  // 43 is BigTIFF
}

// The first picture's tags, unless `directory` gives the place of another's.
std::optional<uint64_t> tiff_tag(std::string_view tiff, uint64_t tag, uint64_t index = 0,
                                 uint64_t directory = 0) {
  const auto read = [&](uint64_t at, size_t bytes) {
    return number_at(tiff, at, bytes, tiff[0] == 'M');
  };
  const size_t word = word_bytes_of(tiff), count_bytes = word == 8 ? 8 : 2;
  if (!directory) directory = read(word, word);
  uint64_t left = read(directory, count_bytes);
  // An entry is tag, type, count, and then the values or, if they do not fit, their place.
  for (uint64_t at = directory + count_bytes; left > 0 && at < tiff.size();
       --left, at += 4 + 2 * word) {
    if (read(at, 2) != tag) continue;
    const uint64_t type = read(at + 2, 2), count = read(at + 4, word), values = at + 4 + word;
    if (index >= count) break;
    const size_t bytes = type >= 16 ? 8 : type == 4 || type == 13 ? 4 : 2;  // LONG and IFD types
    return read((count <= word / bytes ? values : read(values, word)) + index * bytes, bytes);
  }
  return std::nullopt;
}

// Its number and the place of its directory. If all are thumbnails, it is the first page.
std::pair<int, uint64_t> first_full_page(std::string_view tiff) {
  constexpr uint64_t kKind = 254, kReducedOrMask = 0b101, kOldKind = 255, kOldReduced = 2;
  constexpr int kMostPages = 16;
  const bool big_endian = tiff[0] == 'M';
  const size_t word = word_bytes_of(tiff), count_bytes = word == 8 ? 8 : 2;
  uint64_t directory = number_at(tiff, word, word, big_endian);
  for (int page = 0; page < kMostPages && directory; ++page) {
    if (!(tiff_tag(tiff, kKind, 0, directory).value_or(0) & kReducedOrMask) &&
        tiff_tag(tiff, kOldKind, 0, directory) != kOldReduced) {
      return {page, directory};
    }
    const uint64_t entries = number_at(tiff, directory, count_bytes, big_endian);
    directory =
        number_at(tiff, directory + count_bytes + entries * (4 + 2 * word), word, big_endian);
  }
  return {0, 0};
}

// Most raw files are TIFFs whose first picture is only a small preview.
bool is_raw(std::string_view tiff) {
  constexpr uint64_t kWidth = 256, kPhotometric = 262, kSubIfds = 330, kDngVersion = 50706;
  constexpr uint64_t kMosaic = 32803, kLinearRaw = 34892, kMostSubPictures = 8;
  const uint64_t width = tiff_tag(tiff, kWidth).value_or(0);
  for (uint64_t i = 0; i <= kMostSubPictures; ++i) {
    const uint64_t directory = tiff_tag(tiff, kSubIfds, i).value_or(0);  // past the last, the first
    const auto photometric = tiff_tag(tiff, kPhotometric, 0, directory);
    if (photometric == kMosaic || photometric == kLinearRaw) return true;
    if (tiff_tag(tiff, kWidth, 0, directory) > width) return true;
    if (!directory) break;
  }
  return tiff_tag(tiff, kDngVersion).has_value();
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

const char* unsupported_format_of(std::string_view file) {
  if (holds(file, 0, {"\xff\x0a", "\0\0\0\x0cJXL "sv})) return "JPEG XL";
  const bool raw =
      format_of(file) == FileFormat::kTiff
          ? holds(file, 8, {"CR\x02"}) || is_raw(file)
          : holds(file, 0, {"IIRO", "IIRS", "MMOR", "IIU\0"sv, "FUJIFILMCCD", "FOVb", "\0MRM"sv}) ||
                holds(file, 4, {"ftypcrx "}) || holds(file, 6, {"HEAPCCDR"});
  return raw ? "camera raw" : nullptr;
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

ColourCodes colour_codes_of_png(std::string_view png) {
  const size_t at = png.substr(0, 1 << 16).find("\0\0\0\4cICP"sv);
  if (at == png.npos) return {};
  return {static_cast<int>(number_at(png, at + 8, 1)), static_cast<int>(number_at(png, at + 9, 1))};
}

TiffTraits traits_of_tiff(std::string_view tiff) {
  constexpr uint64_t kCompression = 259, kOldJpeg = 6, kJpeg = 7;
  constexpr uint64_t kPhotometric = 262, kYcbcr = 6;
  constexpr uint64_t kExtraSamples = 338, kUnspecified = 0;
  const auto [page, directory] = first_full_page(tiff);
  const auto compression = tiff_tag(tiff, kCompression, 0, directory);
  const bool is_jpeg = compression == kOldJpeg || compression == kJpeg;
  return {page, tiff_tag(tiff, kPhotometric, 0, directory) == kYcbcr && !is_jpeg,
          tiff_tag(tiff, kExtraSamples, 0, directory) == kUnspecified};
}

}  // namespace gla
