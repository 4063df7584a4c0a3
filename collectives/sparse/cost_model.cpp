#include "collectives/sparse/cost_model.h"

#include <algorithm>
#include <stdexcept>

namespace lockstep {
namespace {

// The dense form needs no merging, and its buffer does not grow with the ranks, which is worth a few more bytes.
constexpr double kDenseAllowance = 1.125;

}  // namespace

Cost ring_cost(double bytes, int ranks) {
  const double peers = ranks - 1;
  return {.bytes = 2 * peers / ranks * bytes, .messages = 2 * peers};
}

Cost sparse_cost(SparseScheme scheme, const SparseLoad& load) {
  const double peers = load.ranks - 1;
  const auto row_with_id = static_cast<double>(load.table.row_bytes() + sizeof(std::int64_t));
  const auto row_with_mark = static_cast<double>(load.table.row_bytes() + size_of(load.table.type));
  switch (scheme) {
    case SparseScheme::kAllGather:
      return {.bytes = peers * load.most_rows * row_with_id, .messages = peers};
    case SparseScheme::kHashedOwners:  // Rows to their owners, the owners' counts, and the sums back.
      return {.bytes = peers / load.ranks * (load.most_rows + load.union_rows) * row_with_id, .messages = 3 * peers};
    case SparseScheme::kDense:
      return ring_cost(static_cast<double>(load.table.rows) * row_with_mark, load.ranks);
    case SparseScheme::kAuto:
      break;
  }
  throw std::invalid_argument("the cost of the automatic scheme is that of the one it chooses");
}

SparseScheme choose_scheme(const SparseLoad& load, Link link) {
  const auto bytes = [&](SparseScheme scheme) { return sparse_cost(scheme, load).bytes; };
  const auto seconds = [&](SparseScheme scheme) { return sparse_cost(scheme, load).seconds(link); };
  const SparseScheme leanest = std::ranges::min(kConcreteSparseSchemes, {}, bytes);
  if (bytes(SparseScheme::kDense) <= kDenseAllowance * bytes(leanest)) return SparseScheme::kDense;
  return link.bytes_per_second > 0 ? std::ranges::min(kConcreteSparseSchemes, {}, seconds) : leanest;
}

double UnionEstimator::estimate(std::span<const std::int64_t> rows_of_rank) {
  double most = 0;
  double total = 0;
  last_uniform_ = 0;
  for (const std::int64_t count : rows_of_rank) {
    if (count == 0) continue;
    const auto rows = static_cast<double>(count);
    most = std::max(most, rows);
    total += rows;
    last_uniform_ += rows * (1 - last_uniform_ / table_rows_);
  }
  return std::max(most, std::min({scale_ * last_uniform_, total, table_rows_}));
}

void UnionEstimator::learn(std::int64_t union_rows) {
  if (last_uniform_ > 0) scale_ = static_cast<double>(union_rows) / last_uniform_;
}

}  // namespace lockstep
