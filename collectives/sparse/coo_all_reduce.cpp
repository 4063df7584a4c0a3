#include "collectives/sparse/coo_all_reduce.h"

#include <algorithm>

namespace lockstep {

std::optional<Rows> CooAllReduce::operator()(TableShape shape, std::span<const std::int64_t> ids, const float* values,
                                             const Allocate& allocate) {
  Device& device = communicator_.device();
  Table& table = table_for(shape);
  if (device.is_host() && shape.rows <= OrderedGather::kLimit) {
    const std::span counts = ordered_.count(ids, shape.rows);
    const SparseLoad load{.table = shape,
                          .ranks = communicator_.size(),
                          .most_rows = static_cast<double>(std::ranges::max(counts)),
                          .union_rows = table.estimator.estimate(counts)};
    if (choose_scheme(load, link_) == SparseScheme::kAllGather) {
      const std::span all_ids = ordered_.unite();
      const RowSpan sums = allocate(std::ssize(all_ids));
      std::ranges::copy(all_ids, sums.ids);
      // A piece is small enough for a core's cache, unless the link's latency would then dominate.
      const double piece = std::clamp<double>(20 * link_.latency_seconds * link_.bytes_per_second, 1 << 18, 1 << 24);
      ordered_.sum(reinterpret_cast<float*>(sums.values), values, shape.width, static_cast<std::size_t>(piece));
      table.estimator.learn(std::ssize(all_ids));
      return std::nullopt;
    }
  }

  Rows merged;
  if (!ids.empty()) {
    table.merger->clear();
    table.merger->add(ids.data(), values, ids.size());
    merged = table.merger->finish();
  }
  Rows sums = (*table.all_reduce)({&merged, 1}).front();
  communicator_.wait();  // Before the copy, which would wait for the collectives with no deadline.
  std::int64_t count = 0;
  if (sums.capacity != 0) device.copy(&count, sums.count, sizeof count);
  device.synchronize();
  table.estimator.learn(count);
  sums.capacity = static_cast<std::size_t>(count);
  return sums;
}

CooAllReduce::Table& CooAllReduce::table_for(TableShape shape) {
  constexpr std::size_t kMostShapes = 256;  // More than a model has tables. Shapes that keep changing must not pile up.
  const std::pair key{shape.rows, shape.width};
  if (const auto found = tables_.find(key); found != tables_.end()) return found->second;
  if (tables_.size() == kMostShapes) tables_.clear();
  if (link_.bytes_per_second == 0) link_ = measure_link(communicator_);
  Table table{UnionEstimator{shape.rows}, communicator_.device().rows().make_merger(shape),
              std::make_unique<SparseAllReduce>(communicator_, std::vector{shape}, link_)};
  return tables_.emplace(key, std::move(table)).first->second;
}

}  // namespace lockstep
