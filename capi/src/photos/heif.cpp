#include "photos/heif.h"

#include <algorithm>
#include <vector>

#include "photos/common.h"

namespace gla {
namespace {

constexpr size_t kVersionAndFlags = 4;  // the start of some boxes' bodies
constexpr size_t kMostBoxes = 65'536;

struct Box {
  std::string_view type, body;
};

std::string_view after(std::string_view data, size_t count) {
  return data.substr(std::min(count, data.size()));
}

std::vector<Box> boxes_in(std::string_view data) {
  std::vector<Box> boxes;
  while (data.size() >= 8 && boxes.size() < kMostBoxes) {
    uint64_t size = number_at(data, 0, 4), start = 8;
    if (size == 1) size = number_at(data, 8, 8), start = 16;
    if (size < start) break;
    boxes.push_back({data.substr(4, 4), after(data.substr(0, size), start)});
    data = after(data, size);
  }
  return boxes;
}

// Empty if there is no such box.
std::string_view body_of(std::string_view type, std::string_view data) {
  for (const Box& box : boxes_in(data)) {
    if (box.type == type) return box.body;
  }
  return {};
}

std::string_view meta_of(std::string_view heif) {
  return after(body_of("meta", heif), kVersionAndFlags);
}

size_t id_bytes_of(std::string_view body) { return number_at(body, 0, 1) ? 4 : 2; }

uint64_t primary_item(std::string_view meta) {
  const std::string_view body = body_of("pitm", meta);
  return number_at(body, kVersionAndFlags, id_bytes_of(body));
}

// After their count, each entry of `associations` is an item, a count, and indices from 1.
std::vector<Box> properties_of(uint64_t item, std::string_view associations,
                               const std::vector<Box>& properties) {
  const size_t id_bytes = id_bytes_of(associations);
  const size_t index_bytes = 1 + number_at(associations, 3, 1) % 2;
  const uint64_t essential_flag = uint64_t{1} << (8 * index_bytes - 1);
  std::vector<Box> own;
  for (size_t at = kVersionAndFlags + 4; own.empty() && at < associations.size();) {
    const bool is_wanted = number_at(associations, at, id_bytes) == item;
    uint64_t count = number_at(associations, at + id_bytes, 1);
    for (at += id_bytes + 1; count > 0; --count, at += index_bytes) {
      const uint64_t index = number_at(associations, at, index_bytes) % essential_flag;
      if (is_wanted && index && index <= properties.size()) own.push_back(properties[index - 1]);
    }
  }
  return own;
}

}  // namespace

ColourCodes colour_codes_of_heif(std::string_view heif) {
  const std::string_view meta = meta_of(heif), parts = body_of("iprp", meta);
  const std::vector<Box> all = boxes_in(body_of("ipco", parts));
  const std::vector<Box> own = properties_of(primary_item(meta), body_of("ipma", parts), all);
  const auto is_colour = [](const Box& box) { return box.type == "colr"; };
  // A grid may leave the colours to its tiles, which come first.
  for (const Box& box : std::any_of(own.begin(), own.end(), is_colour) ? own : all) {
    if (is_colour(box) && box.body.substr(0, 4) == "nclx") {
      return {static_cast<int>(number_at(box.body, 4, 2)),
              static_cast<int>(number_at(box.body, 6, 2))};
    }
  }
  return {};
}

std::string without_shared_references(std::string_view heif) {
  const std::string_view meta = meta_of(heif), references = body_of("iref", meta);
  const size_t id_bytes = id_bytes_of(references);
  const uint64_t primary = primary_item(meta);
  std::string copy;
  for (const auto& [type, body] : boxes_in(after(references, kVersionAndFlags))) {
    // A body is the item that refers, a count, and the items that it refers to.
    const bool is_only_to_primary =
        number_at(body, id_bytes, 2) == 1 && number_at(body, id_bytes + 2, id_bytes) == primary;
    if (is_only_to_primary || (type != "cdsc" && type != "auxl" && type != "thmb")) continue;
    if (copy.empty()) copy = heif;
    copy.replace(type.data() - heif.data(), 4, "free");
  }
  return copy;
}

}  // namespace gla
