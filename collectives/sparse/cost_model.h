// What each scheme sends and how long that takes, and so which one to use. Every rank must reach the same choice, so
// this is plain arithmetic, without the library functions whose last bit varies among machines.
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

// Of the rank that sends most.
struct Cost {
  double bytes = 0;
  double messages = 0;

  [[nodiscard]] double seconds(Link link) const {
    return messages * link.latency_seconds + bytes / link.bytes_per_second;
  }
};

Cost ring_cost(double bytes, int ranks);
Cost sparse_cost(SparseScheme scheme, const SparseLoad& load);  // Without the counts that open every step.
SparseScheme choose_scheme(const SparseLoad& load, Link link);  // By bytes alone, if the link was not measured.

// Predicts the size of a step's union from each rank's count, before any id has travelled.
//
// It starts from ranks that draw rows uniformly and independently, since any skew that they share only shrinks the
// union. After that it scales by how far the last step fell short of that bound.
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
