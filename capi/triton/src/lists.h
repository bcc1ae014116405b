// Lists in the parameters of a model or a request.
#pragma once

#include <sstream>
#include <string>
#include <vector>

namespace gla::triton {

// A parameter cannot be a list, so it is a string with commas between the items.
inline std::vector<std::string> split_list(const std::string& text) {
  std::istringstream list(text);
  std::vector<std::string> items;
  for (std::string item; std::getline(list >> std::ws, item, ',');) {
    item.erase(item.find_last_not_of(" \t\r\n") + 1);
    if (!item.empty()) items.push_back(item);
  }
  return items;
}

}  // namespace gla::triton
