// Estimates each scheme's bytes and time, to choose among them. Every rank must make the same choice, so this uses only
// basic arithmetic, and no library function whose last bit varies among machines.
#pragma once

#include <span>

#include "collectives/link.h"
#include "collectives/sparse/scheme.h"

namespace lockstep {

// One table's gradient in one step.
struct SparseLoad {
  TableShape table;
  int ranks = 1;
  double most_rows = 0;   // Distinct rows of the rank that has most.
  double union_rows = 0;  // Distinct rows of all ranks together.
};

// The cost for the rank that sends most.
struct Cost {
  double bytes = 0;
  double messages = 0;

  [[nodiscard]] double seconds(Link link) const {
    return messages * link.latency_seconds + bytes / link.bytes_per_second;
  }
};

Cost ring_cost(double bytes, int ranks);
Cost sparse_cost(SparseScheme scheme, const SparseLoad& load);  // Excludes the exchange of row counts.
SparseScheme choose_scheme(const SparseLoad& load, Link link);  // By bytes alone, if the link was not measured.

// Predicts the number of distinct rows over all ranks from each rank's count, before any id is sent.
//
// It first assumes that ranks draw rows uniformly and independently. That is an upper bound, since any skew that they
// share shrinks the union. Later steps scale the bound by the ratio of true size to bound in the last step.
class UnionEstimator {
 public:
  explicit UnionEstimator(std::int64_t table_rows) : table_rows_(static_cast<double>(table_rows)) {}

  double estimate(std::span<const std::int64_t> rows_of_rank);
  void learn(std::int64_t union_rows);  // The true size for the last estimate().

 private:
  double table_rows_;
  double last_uniform_ = 0;
  double scale_ = 1;
};

}  // namespace lockstep
