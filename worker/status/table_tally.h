#pragma once

#include <array>

#include "collectives/host_values.h"
#include "collectives/sparse/sparse_all_reduce.h"
#include "coordinator/status/findings.h"

namespace lockstep::status {

// Adds up what one group's sparse tables send.
class TableTally {
 public:
  void declare(std::string name, std::int64_t rows, std::size_t bytes);  // All of its gradient's, were it dense.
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
  std::vector<double> rows_and_bytes_;
  double steps_ = 0;
};

}  // namespace lockstep::status
