// Fuzzes what reads a bundle behind its checksums, then searches with whatever was accepted.
//
// An input is a manifest, a vocabulary, a safetensors header and its data, with a zero byte after
// each of the first three. If the header is empty, the data is the whole safetensors file.
#include <cstdlib>
#include <cstring>

#include "result.h"
#include "runtime/decoder.h"
#include "search_options.h"

using namespace gla::capi;

static std::string_view take_part(std::string_view& input) {
  const std::string_view part = input.substr(0, input.find('\0'));
  input.remove_prefix(std::min(part.size() + 1, input.size()));
  return part;
}

// A vector of the exact size, so that the sanitizer sees a read past its end.
static std::vector<char> safetensors_file(std::string_view header, std::string_view data) {
  const uint64_t size = header.size();
  std::string file(reinterpret_cast<const char*>(&size), size ? sizeof size : 0);
  file.append(header).append(data);
  return {file.begin(), file.end()};
}

static void search(const Bundle& bundle, const Weights& weights) {
  const gla::Shape& shape = bundle.manifest.shape;
  const size_t rows = shape.features;
  const int objects = rows / 2;
  const Encoded encoded = {objects,
                           std::vector<float>(rows * shape.feature_width, 0.5f),
                           std::vector<uint8_t>(rows, 1),
                           std::vector<float>(4 * objects),
                           std::vector<int64_t>(objects, 1),
                           std::vector<float>(objects),
                           2,
                           {1, -1},
                           std::vector<float>(shape.words, -1)};
  const SearchReader reader(bundle);
  CallSettings settings = {{2, 1, 2}, 2, 0.5, {}};
  try {
    gla_call_options options;
    write_unset(&options, sizeof options);
    options.beam_size = options.max_length = 2;
    settings = reader.read(&options);
  } catch (const Failure& failure) {  // defaults that the vocabulary cannot honour
    if (failure.status() != GLA_INVALID_ARGUMENT) std::abort();
  }
  const auto decoder =
      open_cpu_decoder(bundle.manifest, weights.folded(), bundle.vocabulary.tokens(), 1);
  const gla::Beams beams =
      decoder->search({1, encoded.features.data(), encoded.mask.data()}, settings.search);
  const Result result(bundle, {}, settings, {encoded, 0, beams, 0, 1});
  if (result.view()->status != GLA_OK && result.view()->status != GLA_NOT_FINITE) std::abort();
}

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t room);

// Most changes of bytes only break the JSON, so every other change gives a number a new value.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t room, unsigned seed) {
  static const std::vector<std::string> values = {"0",
                                                  "1",
                                                  "2",
                                                  "3",
                                                  "4",
                                                  "8",
                                                  "-1",
                                                  "1024",
                                                  "65536",
                                                  "1048576",
                                                  "2147483647",
                                                  "4294967297",
                                                  "9223372036854775807",
                                                  "-9223372036854775808",
                                                  "0.5",
                                                  "null",
                                                  "true",
                                                  "[]",
                                                  "{}",
                                                  "\"\""};
  std::string input(data, data + size);
  const size_t start = input.find_first_of("0123456789", seed / 64 % (size + 1));
  if (seed % 2 || start == input.npos) return LLVMFuzzerMutate(data, size, room);
  input.replace(start, input.find_first_not_of("0123456789", start) - start,
                values[seed / 2 % values.size()]);
  return input.copy(reinterpret_cast<char*>(data), room);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  std::string_view input(reinterpret_cast<const char*>(data), size);
  try {
    Bundle bundle;
    bundle.manifest = parse_manifest(Json::parse(take_part(input)));
    bundle.vocabulary = parse_vocabulary(Json::parse(take_part(input)), bundle.manifest);
    const std::string_view header = take_part(input);
    const std::vector<char> file = safetensors_file(header, input);
    search(bundle, Weights({file.data(), file.size()}, bundle.manifest));
  } catch (const Failure& failure) {
    if (failure.status() != GLA_BAD_BUNDLE || std::strchr(failure.what(), '\n')) std::abort();
    // Lets a test see that its seeds get all the way.
    if (std::getenv("GLA_FUZZ_MUST_ACCEPT")) std::abort();
  }
  return 0;
}
