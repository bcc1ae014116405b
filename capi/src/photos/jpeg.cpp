#include "photos/jpeg.h"

#include <algorithm>
#include <map>

namespace gla {
namespace {

constexpr int kFirstRestart = 0xD0, kStartOfImage = 0xD8, kEndOfImage = 0xD9, kStartOfScan = 0xDA;

int byte_at(std::string_view data, size_t at) { return static_cast<uint8_t>(data[at]); }
int word_at(std::string_view data, size_t at) {
  return byte_at(data, at) << 8 | byte_at(data, at + 1);
}

bool has_length(int marker) {
  return marker > 1 && marker < 0xFF && (marker < kFirstRestart || marker > kEndOfImage);
}

// `frame` is precision, height, width, a count, and then each component's id, sampling and table.
int64_t samples_in(std::string_view frame) {
  int sum = 0, most = 1;
  for (size_t at = 7; at < frame.size(); at += 3) {
    const int samples = (byte_at(frame, at) >> 4) * (byte_at(frame, at) & 15);
    sum += samples;
    most = std::max(most, samples);
  }
  return int64_t{word_at(frame, 1)} * word_at(frame, 3) * sum / most;
}

// The place of the next marker that is no restart, or the file's end.
size_t end_of_scan(std::string_view jpeg, size_t at) {
  for (; (at = jpeg.find('\xff', at)) < jpeg.size() - 1; ++at) {
    const int marker = byte_at(jpeg, at + 1);
    if (marker && marker != 0xFF && (marker < kFirstRestart || marker >= kStartOfImage)) return at;
  }
  return jpeg.size();
}

}  // namespace

JpegTraits traits_of_jpeg(std::string_view jpeg) {
  std::map<int, uint64_t> missing;  // by component: the coefficients that lack their last bit
  bool progressive = false, ended = false;
  int64_t samples = 0, scans = 0;
  std::string_view unended;
  for (size_t at = 0; !ended && (at = jpeg.find('\xff', at)) < jpeg.size() - 1;) {
    const int marker = byte_at(jpeg, ++at);
    ended = marker == kEndOfImage;
    if (!has_length(marker)) continue;
    if (jpeg.size() - at < 3) break;
    const size_t length = std::max(word_at(jpeg, at + 1), 2);
    if (jpeg.size() - at <= length) break;
    const std::string_view data = jpeg.substr(at + 3, length - 2);
    at += 1 + length;
    if (data.size() < 6) continue;
    if (marker == 0xC0 || marker == 0xC1 || marker == 0xC2 || marker == 0xC9 || marker == 0xCA) {
      progressive = marker == 0xC2 || marker == 0xCA;
      samples = std::max(samples, samples_in(data));
      for (size_t i = 6; i < data.size(); i += 3) missing[byte_at(data, i)] = ~uint64_t{0};
    } else if (marker == kStartOfScan) {
      ++scans;
      const size_t tail = data.size() - 3;  // first coefficient, last coefficient, bit positions
      if (progressive && (byte_at(data, tail + 2) & 15)) continue;
      const int first = progressive ? byte_at(data, tail) : 0;
      const int last = progressive ? std::min(byte_at(data, tail + 1), 63) : 63;
      for (size_t i = 1; i < tail; i += 2) {
        for (int k = first; k <= last; ++k) missing[byte_at(data, i)] &= ~(uint64_t{1} << k);
      }
      const auto is_whole = [](auto component) { return !component.second; };
      if (missing.empty() || !std::all_of(missing.begin(), missing.end(), is_whole)) continue;
      const size_t end = end_of_scan(jpeg, at);
      if (jpeg.substr(end, 2) != "\xff\xd9") unended = jpeg.substr(0, end);
      break;
    }
  }
  return {progressive || scans > 1 ? 2 * samples : 0, unended};
}

std::array<std::string, 2> with_two_endings(std::string_view jpeg) {
  jpeg = jpeg.substr(0, jpeg.find_last_not_of('\xff') + 1);
  std::string noise;  // with no marker in it
  for (int number = 1; number < 4096; ++number) noise += static_cast<char>(number * 151 % 255);
  std::string noisy = noise;
  for (int restart = kFirstRestart; restart < kStartOfImage; ++restart) {
    noisy += std::string{'\xff', static_cast<char>(restart)} + noise;
  }
  return {std::string(jpeg) + "\xff\xd9", std::string(jpeg) + noisy + "\xff\xd9"};
}

}  // namespace gla
