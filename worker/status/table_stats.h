#pragma once

#include <array>

#include "collectives/host_values.h"
#include "collectives/sparse/sparse_all_reduce.h"
#include "coordinator/status/findings.h"

namespace lockstep::status {

// Counts the rows and bytes that each sparse table sends in one group.
class TableStats {
 public:
  void declare(std::string name, std::int64_t rows, std::size_t bytes);  // `bytes` is of a dense gradient.
  void count(std::span<const SparseTraffic> step);
  [[nodiscard]] std::vector<TableUse> means(HostValues& host, int ranks) const;  // Collective.

 private:
  struct Table {
    std::string name;
    std::int64_t rows = 0;
    double bytes = 0;
    std::array<std::int64_t, kConcreteSparseSchemes.size() + 1> steps_by_scheme{};
  };

  std::vector<Table> tables_;
  std::vector<double> rows_and_bytes_;  // Two sums for each table, laid out for one all-reduce.
  double steps_ = 0;
};

}  // namespace lockstep::status
