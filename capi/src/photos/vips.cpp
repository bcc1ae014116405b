// Encoded files through libvips, which only decodes: rows stream from it on the calling thread.
#ifdef GLA_WITH_VIPS
#include <vips/vips.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <mutex>
#include <new>
#include <optional>
#include <string_view>

#include "photos/colour.h"
#include "photos/common.h"
#include "photos/formats.h"
#include "photos/heif.h"
#include "photos/jpeg.h"
#include "photos/memory.h"
#include "photos/photo.h"
#include "photos/resize.h"

namespace gla {
namespace {

constexpr int kRowsAtOnce = 16;

template <typename T>
using Owned = std::unique_ptr<T, decltype(&g_object_unref)>;

template <typename T>
Owned<T> own(T* object) {
  return {object, g_object_unref};
}

// A host that started libvips before us keeps its settings.
bool host_started_vips() {
  static const bool started = g_type_from_name("VipsOperation") != 0;
  return started;
}

// Keeps the warnings of one call off stderr. Between calls no handler of ours is installed.
class Silence {
 public:
  Silence() {
    const std::lock_guard lock(mutex_);
    if (calls_++ == 0) handler_ = g_log_set_handler("VIPS", kLevels, handle, nullptr);
    ours_ = true;
  }
  Silence(const Silence&) = delete;
  ~Silence() {
    const std::lock_guard lock(mutex_);
    if (--calls_ == 0) g_log_remove_handler("VIPS", handler_);
    ours_ = false;
    // libvips has one error buffer for all threads, so its text may be another photo's.
    if (!host_started_vips()) vips_error_clear();
  }

 private:
  static void handle(const char* domain, GLogLevelFlags level, const char* message, void*) {
    if (!ours_ && host_started_vips()) g_log_default_handler(domain, level, message, nullptr);
  }

  static constexpr auto kLevels =
      static_cast<GLogLevelFlags>(G_LOG_LEVEL_CRITICAL | G_LOG_LEVEL_WARNING | G_LOG_LEVEL_MESSAGE);
  static inline thread_local bool ours_ = false;
  // Calls share one handler: GLib can give the same id to two threads that each set their own.
  static inline std::mutex mutex_;
  static inline int calls_ = 0;
  static inline guint handler_ = 0;
};

bool start_vips() {
  static const bool running = [] {
    if (host_started_vips()) return VIPS_INIT("gla") == 0;
    if (VIPS_INIT("gla")) return false;
    vips_cache_set_max(0);  // no photo comes twice, so it would only hold memory
    return true;
  }();
  return running;
}

struct Loader {
  const char* format;
  const char* operation;  // null if libvips has no loader for it that is safe on untrusted files
};

// Loaders are called by name, so no file can reach those for PDF, SVG or ImageMagick.
Loader loader_for(FileFormat format) {
  switch (format) {
    case FileFormat::kJpeg:
      return {"JPEG", "jpegload_source"};
    case FileFormat::kPng:
      return {"PNG", "pngload_source"};
    case FileFormat::kWebp:
      return {"WEBP", "webpload_source"};
    case FileFormat::kTiff:
      return {"TIFF", "tiffload_source"};
    case FileFormat::kGif:
      return {"GIF", "gifload_source"};
    case FileFormat::kAvif:
      return {"AVIF", "heifload_source"};
    case FileFormat::kHeic:
      return {"HEIC", "heifload_source"};
    default:
      return {"BMP", nullptr};
  }
}

bool is_heif(FileFormat format) {
  return format == FileFormat::kAvif || format == FileFormat::kHeic;
}

// Reads the header; pixels are decoded as they are asked for. Null if the header is damaged.
Owned<VipsImage> open(FileFormat format, std::string_view file, int shrink) {
  VipsImage* image = nullptr;
  const auto source = own(vips_source_new_from_memory(file.data(), file.size()));
  // Built by hand, since vips_call would leave it, and the caller's bytes, in a host's cache.
  const auto load = own(vips_operation_new(loader_for(format).operation));
  if (!source || !load) return own(image);
  g_object_set(load.get(), "source", source.get(), "access", VIPS_ACCESS_SEQUENTIAL, "fail_on",
               VIPS_FAIL_ON_ERROR, nullptr);
  if (format == FileFormat::kJpeg) g_object_set(load.get(), "shrink", shrink, nullptr);
  if (format == FileFormat::kTiff) {
    g_object_set(load.get(), "page", traits_of_tiff(file).page, nullptr);
  }
  // WebP cannot stream, and a large one would go through a temporary file.
  if (format == FileFormat::kWebp) g_object_set(load.get(), "memory", TRUE, nullptr);
  if (vips_object_build(VIPS_OBJECT(load.get())) == 0) {
    g_object_get(load.get(), "out", &image, nullptr);
  }
  vips_object_unref_outputs(VIPS_OBJECT(load.get()));
  return own(image);
}

std::string_view blob_of(VipsImage* image, const char* name) {
  const void* data = nullptr;
  size_t length = 0;
  if (!vips_image_get_typeof(image, name) || vips_image_get_blob(image, name, &data, &length)) {
    return {};
  }
  return {static_cast<const char*>(data), length};
}

// ImageMagick keeps a PNG's EXIF in a text chunk: three lines of heading, then hexadecimal.
void* adopt_exif_text(VipsImage* image, const char* name, GValue*, void* holder) {
  const char* text = nullptr;
  if (!g_str_has_suffix(name, "-Raw profile type exif") ||
      vips_image_get_string(image, name, &text)) {
    return nullptr;
  }
  for (int line = 0; line < 3 && text; ++line) {
    if ((text = std::strchr(text, '\n'))) ++text;
  }
  if (!text) return nullptr;
  GByteArray* exif = g_byte_array_new();  // no exception may cross libvips
  for (; text[0] && text[1]; ++text) {
    if (!g_ascii_isxdigit(text[0]) || !g_ascii_isxdigit(text[1])) continue;
    const guint8 byte = g_ascii_xdigit_value(text[0]) * 16 + g_ascii_xdigit_value(text[1]);
    g_byte_array_append(exif, &byte, 1);
    ++text;
  }
  // libvips parses EXIF as it is set.
  vips_image_set_blob_copy(static_cast<VipsImage*>(holder), VIPS_META_EXIF_NAME, exif->data,
                           exif->len);
  g_byte_array_unref(exif);
  return holder;
}

int orientation_of(VipsImage* image, FileFormat format) {
  if (is_heif(format)) return 1;  // decoded upright
  const auto from_text = own(vips_image_new());
  if (format == FileFormat::kPng && blob_of(image, VIPS_META_EXIF_NAME).empty()) {
    vips_image_map(image, adopt_exif_text, from_text.get());
  }
  for (VipsImage* tagged : {image, from_text.get()}) {
    const int orientation = vips_image_get_orientation(tagged);
    if (orientation != 1 || vips_image_get_typeof(tagged, "exif-ifd0-Orientation")) {
      return orientation;
    }
  }
  const std::string_view xmp = blob_of(image, VIPS_META_XMP_NAME);
  for (const std::string_view tag : {"tiff:Orientation=\"", "tiff:Orientation>"}) {
    const size_t at = xmp.find(tag);
    if (at != xmp.npos && at + tag.size() < xmp.size()) return xmp[at + tag.size()] - '0';
  }
  return 1;
}

// The most that a JPEG's decoder can shrink it while both sides stay at least twice the square's.
int shrink_for(int width, int height, int size) {
  int shrink = 8;
  while (shrink > 1 && std::min(width, height) / shrink < 2 * size) shrink /= 2;
  return shrink;
}

ColourCodes colour_codes_of(FileFormat format, std::string_view file) {
  if (format == FileFormat::kPng) return colour_codes_of_png(file);
  return is_heif(format) ? colour_codes_of_heif(file) : ColourCodes();
}

RowLayout layout_of(const VipsImage& image, bool spare_band) {
  int colours = image.Bands >= 3 ? 3 : 1;
  if (image.Type == VIPS_INTERPRETATION_CMYK && image.Bands >= 4) colours = 4;
  return {image.Xsize, colours, image.Bands, image.Bands > colours && !spare_band,
          image.BandFmt == VIPS_FORMAT_USHORT};
}

// `width` and `height` may be one more than the image's: libvips drops the partial last column
// and row of a shrunk JPEG, which Pillow keeps. Repeating their neighbours keeps the geometry.
bool resize_rows(VipsImage* image, RowToSrgb& to_srgb, int width, int height,
                 SquareResizer& resizer, size_t* checksum) {
  std::vector<uint8_t> rgb(size_t{3} * std::max(width, image->Xsize));
  const auto region = own(vips_region_new(image));
  if (!region) return false;
  for (int top = 0; top < image->Ysize; top += kRowsAtOnce) {
    const VipsRect strip{0, top, image->Xsize, std::min(kRowsAtOnce, image->Ysize - top)};
    if (vips_region_prepare(region.get(), &strip)) return false;
    for (int y = top; y < top + strip.height; ++y) {
      to_srgb.convert(VIPS_REGION_ADDR(region.get(), 0, y), rgb.data());
      for (int i = 3 * image->Xsize; i < 3 * width; ++i) rgb[i] = rgb[i - 3];
      if (checksum) {
        const std::string_view row(reinterpret_cast<const char*>(rgb.data()), rgb.size());
        *checksum = *checksum * 31 + std::hash<std::string_view>()(row);
      }
      resizer.add_row(rgb.data());
    }
  }
  for (int y = image->Ysize; y < height; ++y) resizer.add_row(rgb.data());
  return true;
}

// Nothing if libvips fails, which it does alike for damage and for lack of memory.
std::optional<Photo> try_decoding(FileFormat format, std::string_view file, int size,
                                  bool spare_band, size_t* checksum = nullptr,
                                  Background background = {}) {
  auto image = open(format, file, 1);
  if (!image) return std::nullopt;
  int width = image->Xsize, height = image->Ysize;
  const Orientation orientation(orientation_of(image.get(), format));

  const int shrink = format == FileFormat::kJpeg ? shrink_for(width, height, size) : 1;
  if (shrink > 1 && !(image = open(format, file, shrink))) return std::nullopt;
  if (image->Coding == VIPS_CODING_LABQ || image->Type == VIPS_INTERPRETATION_LABS) {
    VipsImage* srgb = nullptr;
    if (vips_colourspace(image.get(), &srgb, VIPS_INTERPRETATION_sRGB, nullptr))
      return std::nullopt;
    image = own(srgb);
  }
  if (image->BandFmt != VIPS_FORMAT_UCHAR && image->BandFmt != VIPS_FORMAT_USHORT) {
    return failed_photo(
        PhotoStatus::kUnreadable,
        "the range of signed, 32-bit or floating-point pixels is unknown; save 8 or 16 bits");
  }

  const int columns = (width + shrink - 1) / shrink, rows = (height + shrink - 1) / shrink;
  SquareResizer resizer(columns, rows, orientation, size);
  RowToSrgb to_srgb(layout_of(*image, spare_band), blob_of(image.get(), VIPS_META_ICC_NAME),
                    colour_codes_of(format, file), background);
  if (!resize_rows(image.get(), to_srgb, columns, rows, resizer, checksum)) return std::nullopt;
  if (background.turn_grey_if_needed()) {
    image.reset();
    return try_decoding(format, file, size, spare_band, checksum, background);
  }
  if (orientation.transpose) std::swap(width, height);
  return Photo{PhotoStatus::kOk, "", resizer.upright(), width, height};
}

std::optional<Photo> try_decoding_unended(std::string_view jpeg, int size) {
  const auto [plain, noisy] = with_two_endings(jpeg);
  size_t first = 0, second = 0;
  const auto photo = try_decoding(FileFormat::kJpeg, plain, size, false, &first);
  const bool whole =
      photo && try_decoding(FileFormat::kJpeg, noisy, size, false, &second) && first == second;
  return whole ? photo : std::nullopt;
}

// About the most that the decoder holds. Formats that stream hold only some rows.
int64_t bytes_to_decode(FileFormat format, std::string_view file, const VipsImage& image) {
  constexpr size_t kPngInterlacing = 28;
  constexpr int64_t kRowsHeld = 256;
  const bool streams =
      format == FileFormat::kJpeg || (format == FileFormat::kPng && !file.at(kPngInterlacing));
  const int64_t rows = streams ? std::min<int64_t>(image.Ysize, kRowsHeld) : image.Ysize;
  return rows * image.Xsize * (format == FileFormat::kPng || format == FileFormat::kTiff ? 8 : 16);
}

Photo decode(FileFormat format, std::string_view file, int size) {
  const auto damaged = [format] {
    return failed_photo(
        PhotoStatus::kUnreadable,
        std::string("the ") + loader_for(format).format +
            " file is truncated or damaged, or of a kind that libvips cannot read here");
  };
  const TiffTraits tiff = format == FileFormat::kTiff ? traits_of_tiff(file) : TiffTraits();
  const JpegTraits jpeg = format == FileFormat::kJpeg ? traits_of_jpeg(file) : JpegTraits();
  if (tiff.plain_ycbcr) {
    return failed_photo(
        PhotoStatus::kUnsupported,
        "libvips cannot read a YCbCr TIFF without JPEG compression; save it as RGB");
  }
  auto header = open(format, file, 1);
  const std::string mended = !header && is_heif(format) ? without_shared_references(file) : "";
  if (!mended.empty()) header = open(format, file = mended, 1);
  if (!header) return damaged();
  if (auto refusal = refuse_if_too_large(header->Xsize, header->Ysize)) return *refusal;
  const int64_t needed = jpeg.coefficient_bytes + bytes_to_decode(format, file, *header);
  header.reset();

  const auto attempt = [&] {
    return jpeg.unended.empty() ? try_decoding(format, file, size, tiff.spare_band)
                                : try_decoding_unended(jpeg.unended, size);
  };
  if (const MemoryReservation reserved(needed); auto photo = attempt()) return *photo;
  // Other photos may have had the memory that this one lacked.
  const MemoryReservation alone(std::max(needed, kDecodingBytes));
  if (auto photo = attempt()) return *photo;
  if (!can_allocate(needed)) throw std::bad_alloc();
  return damaged();
}

}  // namespace

bool can_decode_photos() { return true; }

Photo photo_from_bytes(const void* bytes, size_t length, int size) {
  if (length == 0) return failed_photo(PhotoStatus::kUnreadable, "the file is empty");
  if (!bytes) return failed_photo(PhotoStatus::kInvalidArgument, "the bytes are NULL");
  if (size < 1) {
    return failed_photo(PhotoStatus::kInvalidArgument, "the square's side must be at least 1");
  }
  const std::string_view file(static_cast<const char*>(bytes), length);
  if (const char* other = unsupported_format_of(file)) {
    return failed_photo(
        PhotoStatus::kUnsupported,
        std::string("it is a ") + other + " file, which gla does not read; export it as JPEG");
  }
  const FileFormat format = format_of(file);
  if (format == FileFormat::kUnknown) {
    return failed_photo(PhotoStatus::kUnreadable,
                        "not one of JPEG, PNG, WEBP, TIFF, GIF, AVIF, HEIC");
  }

  const Loader loader = loader_for(format);
  const uint64_t limit = format == FileFormat::kTiff ? kMaxTiffBytes : kMaxPhotoBytes;
  if (loader.operation && length > limit) {
    return failed_photo(PhotoStatus::kTooLarge, "the file is past the limit of " +
                                                    std::to_string(limit / 1'000'000) + " MB for " +
                                                    loader.format + "; save a smaller copy");
  }

  const Silence silence;
  if (!start_vips()) return failed_photo(PhotoStatus::kUnsupported, "libvips failed to start");
  if (!loader.operation || !vips_type_find("VipsOperation", loader.operation)) {
    return failed_photo(PhotoStatus::kUnsupported,
                        std::string("libvips has no safe reader for ") + loader.format +
                            " here; convert the file, or pass its pixels");
  }
  const std::string reordered = format == FileFormat::kPng ? with_metadata_first(file) : "";
  return decode(format, reordered.empty() ? file : reordered, size);
}

}  // namespace gla
#endif  // GLA_WITH_VIPS
