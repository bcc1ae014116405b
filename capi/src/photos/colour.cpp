// Little CMS is called directly: libvips would put a profile of its own in place of a missing or
// damaged one.
#ifdef GLA_WITH_VIPS
#include "photos/colour.h"

#define CMS_NO_REGISTER_KEYWORD
#include <lcms2.h>

#include <cstring>
#include <new>

#include "photos/common.h"

namespace gla {
namespace {

using Profile = std::unique_ptr<void, decltype(&cmsCloseProfile)>;

cmsHTRANSFORM transform_to_srgb(cmsContext context, std::string_view embedded, int colours) {
  const auto length = static_cast<cmsUInt32Number>(embedded.size());
  const Profile from(cmsOpenProfileFromMemTHR(context, embedded.data(), length), cmsCloseProfile);
  const Profile srgb(cmsCreate_sRGBProfileTHR(context), cmsCloseProfile);
  const auto space = colours == 1 ? cmsSigGrayData : colours == 3 ? cmsSigRgbData : cmsSigCmykData;
  if (!from || !srgb || cmsGetColorSpace(from.get()) != space) return nullptr;
  const cmsUInt32Number type = colours == 1 ? TYPE_GRAY_8 : colours == 3 ? TYPE_RGB_8 : TYPE_CMYK_8;
  return cmsCreateTransformTHR(context, from.get(), type, srgb.get(), TYPE_RGB_8, INTENT_PERCEPTUAL,
                               0);
}

}  // namespace

RowToSrgb::RowToSrgb(RowLayout layout, std::string_view profile, ColourCodes codes,
                     Background& background)
    : layout_(layout), background_(background) {
  if (codes.is_hdr()) tone_mapper_.emplace(codes);
  if (tone_mapper_ || profile.empty()) return;
  // A context of our own keeps errors from the handlers that the host or libvips has set.
  cmsContext context = cmsCreateContext(nullptr, nullptr);
  if (!context) throw std::bad_alloc();
  context_.reset(context, cmsDeleteContext);
  if (cmsHTRANSFORM transform = transform_to_srgb(context, profile, layout.colours)) {
    transform_.reset(transform, cmsDeleteTransform);
  }
}

void RowToSrgb::convert(const uint8_t* row, uint8_t* rgb) {
  const size_t width = layout_.width, colours = layout_.colours, bands = layout_.bands;
  if (layout_.sixteen_bits) row = to_eight_bits(row);
  const uint8_t* packed = row;
  if (bands > colours) {
    packed_.resize(width * colours);
    for (size_t x = 0; x < width; ++x) {
      for (size_t c = 0; c < colours; ++c) packed_[x * colours + c] = row[x * bands + c];
    }
    packed = packed_.data();
  }
  if (transform_) {
    cmsDoTransform(transform_.get(), packed, rgb, layout_.width);
  } else {
    plain_colours(packed, rgb);
  }
  if (tone_mapper_) tone_mapper_->convert(rgb, width);
  if (!layout_.alpha) return;
  for (size_t x = 0; x < width; ++x) background_.put_under(rgb + 3 * x, row[x * bands + colours]);
}

// As in Python, where grey is rounded and Pillow keeps the high byte of colour.
const uint8_t* RowToSrgb::to_eight_bits(const uint8_t* row) {
  narrowed_.resize(static_cast<size_t>(layout_.width) * layout_.bands);
  for (size_t i = 0; i < narrowed_.size(); ++i) {
    uint16_t level;
    std::memcpy(&level, row + 2 * i, 2);
    narrowed_[i] = static_cast<uint8_t>(layout_.bands == 1 ? (level + 128) / 257 : level >> 8);
  }
  return narrowed_.data();
}

void RowToSrgb::plain_colours(const uint8_t* row, uint8_t* rgb) const {
  const size_t width = layout_.width;
  if (layout_.colours == 3) {
    std::memcpy(rgb, row, 3 * width);
  } else if (layout_.colours == 1) {
    for (size_t x = 0; x < width; ++x) std::memset(rgb + 3 * x, row[x], 3);
  } else {
    for (size_t x = 0; x < width; ++x, row += 4) {
      for (size_t c = 0; c < 3; ++c) {
        *rgb++ = static_cast<uint8_t>(times_fraction(255 - row[c], 255 - row[3]));
      }
    }
  }
}

}  // namespace gla
#endif  // GLA_WITH_VIPS
