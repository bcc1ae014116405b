#include "network.h"

#include <algorithm>
#include <chrono>
#include <numeric>

#include "../core/model.h"

namespace gla::cpu {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// Small weights stay in the L2 cache while many rows stream by, as in a ResNet's first stages.
bool streams_rows(const Operation& operation) {
  const int64_t bytes = int64_t{operation.weights.rows} * operation.weights.stride * sizeof(float);
  return bytes <= 160 << 10 && operation.result.rows >= 512;
}

// What tasks divide among them.
int rows_of(const Operation& operation) {
  const int rows = operation.result.rows, width = operation.window.result_width;
  return operation.kind == kWinograd ? patches_along(rows / width) * patches_along(width) : rows;
}

// Where part `part` of `parts` nearly equal ones starts, in whole units.
int start_of_part(int count, int unit, int part, int parts) {
  return std::min<int64_t>(count, int64_t{ceil_div(count, unit)} * part / parts * unit);
}

}  // namespace

// Otherwise a block's inputs stay there while the weights stream by.
int Network::most_block_rows(const Operation& operation) const {
  if (operation.kind == kWinograd) {  // wide layers need more patches to repay their weights
    return padded(std::clamp(operation.source.columns / 4, 12, 72), isa_.network_tile_rows);
  }
  if (streams_rows(operation)) return kMostTileRows;
  const int row_bytes = depth_of(operation) * (operation.kind == kInt8Product ? 1 : 4);
  return padded(std::clamp((320 << 10) / row_bytes, 48, 264), isa_.network_tile_rows);
}

size_t Network::scratch_floats(const Operation& operation) const {
  if (operation.kind == kAttention) {
    const size_t keys = padded(operation.keys.rows, kColumnPadding);
    const size_t width = padded(operation.result.columns / operation.heads, kColumnPadding);
    return 2 * keys * width + kMostTileRows * (keys + width);
  }
  const size_t rows = most_block_rows(operation), depth = depth_of(operation);
  if (operation.kind == kWinograd) {
    const int widths =
        winograd_width(operation.source.columns) + winograd_width(operation.result.columns);
    return kPatchPoints * (rows + 1) * widths;
  }
  return rows + kGroupInputs + depth + rows * depth / (operation.kind == kInt8Product ? 4 : 1);
}

void Network::run_operation(const Operation& operation, Team& team, float* workspace,
                            Table<float>* scratches) const {
  const int rows = rows_of(operation), columns = operation.result.columns;
  const int threads = team.size(), tiles = ceil_div(rows, isa_.network_tile_rows);
  int blocks, slices = 1, slice_unit = kColumnPadding;
  if (operation.kind == kAttention) {
    slices = operation.heads, slice_unit = columns / slices;
    blocks = std::min(tiles, threads / std::gcd(threads, slices));
  } else {
    // Rows are divided first. Columns are too where a thread would have too few rows to repay
    // reading all the weights.
    blocks = ceil_div(rows, most_block_rows(operation));
    if (has_weights(operation)) {
      slices = std::min(ceil_div(threads, ceil_div(rows, 48)), ceil_div(columns, slice_unit));
    }
    blocks = std::min(tiles, padded(blocks, std::max(1, threads / slices)));
  }
  // Rows that stream go to a thread in long runs, so that each block can fetch the next.
  const bool streams = streams_rows(operation);
  const int runs = streams ? std::min(blocks, 8 * threads) : blocks;
  // Where each thread has a block or two, a tile more for one would keep the others waiting.
  const bool is_even = operation.kind == kInt8Product && !streams;
  const int row_unit = is_even ? kRowsAPart : isa_.network_tile_rows;
  team.run(runs * slices, [&](int task, int member) {
    const int run = task / slices, slice = task % slices;
    const int end = start_of_part(blocks, 1, run + 1, runs);
    for (int block = start_of_part(blocks, 1, run, runs); block < end; ++block) {
      isa_.run_task({&operation, file_.floats(), workspace, scratches[member][0],
                     start_of_part(rows, row_unit, block, blocks),
                     start_of_part(rows, row_unit, block + 1, blocks),
                     start_of_part(columns, slice_unit, slice, slices),
                     start_of_part(columns, slice_unit, slice + 1, slices), streams,
                     isa_.sum_tile});
    }
  });
}

void Network::run(int photos, const float* const* inputs, float* const* outputs, int threads,
                  double* seconds) const {
  std::unique_ptr<Memory> memory(spare_.exchange(nullptr));
  if (!memory) memory = std::make_unique<Memory>();
  size_t scratch = 0;
  for (const Operation& operation : file_.operations) {
    scratch = std::max(scratch, scratch_floats(operation));
  }
  const auto provide = [](std::vector<Table<float>>& tables, size_t count, size_t floats) {
    while (tables.size() < count) tables.emplace_back(1, floats);
  };
  provide(memory->scratches, threads, scratch);

  const auto run_photo = [&](int photo, Team& team, float* workspace, Table<float>* scratches) {
    const float* const* input = inputs + photo * file_.inputs.size();
    for (const Matrix& to : file_.inputs) {
      for (size_t row = 0; row < static_cast<size_t>(to.rows); ++row) {
        std::copy_n(*input + row * to.columns, to.columns, workspace + to.offset + row * to.stride);
      }
      ++input;
    }
    for (const Operation& operation : file_.operations) {
      const auto start = Clock::now();
      run_operation(operation, team, workspace, scratches);
      if (seconds && photo == 0) seconds[operation.kind] += seconds_since(start);
    }
    float* const* output = outputs + photo * file_.outputs.size();
    for (const Matrix& from : file_.outputs) {
      for (size_t row = 0; row < static_cast<size_t>(from.rows); ++row) {
        std::copy_n(workspace + from.offset + row * from.stride, from.columns,
                    *output + row * from.columns);
      }
      ++output;
    }
  };

  // Threads that have a photo each never wait for one another. With fewer photos they share them.
  for (int first = 0; first < photos;) {
    int at_once = std::min(photos - first, threads);
    while (threads % at_once) --at_once;
    const int count = (photos - first) / at_once * at_once, team_size = threads / at_once;
    provide(memory->workspaces, at_once, file_.workspace_floats);
    std::vector<std::unique_ptr<Team>> teams;
    for (int i = 0; i < at_once; ++i) teams.push_back(std::make_unique<Team>(team_size));
    Team(at_once).run(count, [&](int photo, int member) {
      run_photo(first + photo, *teams[member], memory->workspaces[member][0],
                &memory->scratches[member * team_size]);
    });
    first += count;
  }
  delete spare_.exchange(memory.release());
}

double measure_int8_peak(const Isa& isa, int threads) {
  constexpr int kDepth = 512, kRepeats = 2000, kRounds = 20;
  Table<int8_t> weights(2, int8_panel_bytes(kDepth));
  Table<uint8_t> inputs(kMostTileRows, kDepth);
  Table<float> sums(threads, kMostTileRows * kColumnPadding);
  Team team(threads);
  double least = 1e9;
  for (int round = 0; round < kRounds; ++round) {
    const auto start = Clock::now();
    team.run(threads, [&](int task, int) {
      const ByteTile tile = {inputs[0], weights[0], kDepth, sums[task], nullptr, 0, kMostTileRows};
      for (int i = 0; i < kRepeats; ++i) isa.sum_tile(tile);
    });
    least = std::min(least, seconds_since(start));
  }
  return 2.0 * isa.lanes * isa.network_tile_rows * kDepth * kRepeats * threads / least;
}

}  // namespace gla::cpu
