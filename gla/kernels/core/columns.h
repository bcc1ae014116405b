// How the rows of a folded matrix become the columns of panels, on any device.
//
// A panel is four groups of `lanes` columns. In a gate panel these are the four gates of `lanes`
// units, so that a product can end in the cell update.
#pragma once

#include <vector>

namespace gla {

// For each packed column, the row of the source that it holds, or -1 for padding.
using ColumnOrder = std::vector<int>;

ColumnOrder plain_order(int lanes, int first_row, int count);
ColumnOrder gate_order(int lanes, int first_row, int units);

std::vector<float> reorder(const float* source, const ColumnOrder& order, float padding = 0);

}  // namespace gla
