#include "worker/status/table_stats.h"

#include <algorithm>

#include "collectives/sparse/cost_model.h"

namespace lockstep::status {

void TableStats::declare(std::string name, std::int64_t rows, std::size_t bytes) {
  tables_.push_back({std::move(name), rows, static_cast<double>(bytes)});
  rows_and_bytes_.resize(2 * tables_.size());
}

void TableStats::count(std::span<const SparseTraffic> step) {
  ++steps_;
  for (std::size_t at = 0; at < tables_.size(); ++at) {
    if (step[at].rows_of_all_ranks > 0) ++tables_[at].steps_by_scheme[static_cast<std::size_t>(step[at].scheme)];
    rows_and_bytes_[2 * at] += static_cast<double>(step[at].local_rows);
    rows_and_bytes_[(2 * at) + 1] += static_cast<double>(step[at].bytes_sent);
  }
}

std::vector<TableUse> TableStats::means(HostValues& host, int ranks) const {
  if (tables_.empty() || steps_ == 0) return {};
  std::vector<double> sums = rows_and_bytes_;
  host.sum(sums);
  std::vector<TableUse> uses;
  for (std::size_t at = 0; at < tables_.size(); ++at) {
    const Table& table = tables_[at];
    const auto usual = std::ranges::max_element(table.steps_by_scheme);
    const auto scheme = static_cast<SparseScheme>(usual - table.steps_by_scheme.begin());
    uses.push_back({.name = table.name,
                    .rows = table.rows,
                    .rows_touched = sums[2 * at] / (steps_ * ranks),
                    .scheme = std::string{ranks == 1 || *usual == 0 ? "none" : name_of(scheme)},
                    .bytes_sent = sums[(2 * at) + 1] / (steps_ * ranks),
                    .bytes_if_dense = ring_cost(table.bytes, ranks).bytes});
  }
  return uses;
}

}  // namespace lockstep::status
