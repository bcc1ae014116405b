#include "columns.h"

#include "model.h"

namespace gla {

ColumnOrder plain_order(int lanes, int first_row, int count) {
  ColumnOrder order(ceil_div(count, 4 * lanes) * 4 * lanes, -1);
  for (int i = 0; i < count; ++i) order[i] = first_row + i;
  return order;
}

ColumnOrder gate_order(int lanes, int first_row, int units) {
  ColumnOrder order(ceil_div(units, lanes) * 4 * lanes, -1);
  for (int gate = 0; gate < 4; ++gate) {
    for (int unit = 0; unit < units; ++unit) {
      order[(unit / lanes * 4 + gate) * lanes + unit % lanes] = first_row + gate * units + unit;
    }
  }
  return order;
}

std::vector<float> reorder(const float* source, const ColumnOrder& order, float padding) {
  std::vector<float> packed;
  for (int row : order) packed.push_back(row < 0 ? padding : source[row]);
  return packed;
}

}  // namespace gla
