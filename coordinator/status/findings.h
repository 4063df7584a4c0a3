// The measurements that both summary.json and the status report contain.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace lockstep::status {

struct Verdict {
  std::string bound;        // "compute", "input", "communication", "straggler" or "launch".
  std::optional<int> rank;  // Set if one rank is at fault.
  double share = 0;         // The share of a step that goes to this cause.
  std::string text;
  std::vector<std::string> notes;
};

struct CardUse {
  double utilisation = 0;  // The share of the time in which a kernel ran.
  std::uint64_t memory_used_bytes = 0;
  std::uint64_t memory_total_bytes = 0;
};

// What one rank holds of the sharded state.
struct ShardUse {
  int shards = 0;
  std::int64_t rows = 0;  // Of tables.
  std::uint64_t bytes = 0;
  std::optional<int> hottest;  // The one whose rows are asked for most. Empty if none are.
  double hottest_load = 0;     // As a multiple of the mean of this rank's shards.
};

// A sparse table's gradient. Rows and bytes are those of one rank in one step, on average.
struct TableUse {
  std::string name;
  std::int64_t rows = 0;
  double rows_touched = 0;
  std::string scheme;  // The one that most steps used; "none" for a worker that is alone.
  double bytes_sent = 0;
  double bytes_if_dense = 0;
};

}  // namespace lockstep::status
