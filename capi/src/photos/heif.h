// What the container of a HEIC or AVIF file says, and libvips does not tell.
#pragma once

#include <string>
#include <string_view>

#include "photos/hdr.h"

namespace gla {

// Those of the primary picture, since a gain map beside it has its own.
ColourCodes colour_codes_of_heif(std::string_view heif);

// Before 1.18, libheif refuses a file whose metadata or depth map also describes a gain map, as
// those of iOS 18 do. Gives a copy in which it passes over such references, or "" if none is there.
std::string without_shared_references(std::string_view heif);

}  // namespace gla
