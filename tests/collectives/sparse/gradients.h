// Synthetic row gradients, a link to send them over, and the reference sums that the results are compared with.
#pragma once

#include <cstring>
#include <map>
#include <vector>

#include "base/random.h"
#include "collectives/sparse/sparse_all_reduce.h"

namespace lockstep {

constexpr Link kEthernet{.latency_seconds = 30e-6, .bytes_per_second = 125e6};

// Small whole numbers, which every type sums exactly in any order.
using RowSums = std::map<std::int64_t, std::vector<std::int64_t>>;

// A gradient as the backward pass leaves it: a row for each lookup, with ids repeated.
struct Lookups {
  std::vector<std::int64_t> ids;
  std::vector<std::int64_t> values;

  Lookups(std::vector<std::int64_t> looked_up, TableShape table, std::uint64_t seed) : ids(std::move(looked_up)) {
    Random random{seed};
    values.resize(ids.size() * static_cast<std::size_t>(table.width));
    for (std::int64_t& value : values) value = random.below(5) - 2;
  }

  void add_to(RowSums& sums) const {
    auto value = values.begin();
    for (const std::int64_t id : ids) {
      std::vector<std::int64_t>& row = sums[id];
      row.resize(values.size() / ids.size());
      for (std::int64_t& sum : row) sum += *value++;
    }
  }
};

inline std::vector<std::int64_t> uniform_ids(std::int64_t count, std::int64_t below, std::uint64_t seed) {
  Random random{seed};
  std::vector<std::int64_t> ids(static_cast<std::size_t>(count));
  for (std::int64_t& id : ids) id = random.below(below);
  return ids;
}

// An id that appears twice gets a row of twice the width, so that any comparison fails.
inline RowSums sums_of(const Rows& rows, TableShape table) {
  RowSums sums;
  for (std::int64_t at = 0; at < *rows.count * table.width; ++at) {
    sums[rows.ids[at / table.width]].push_back(
        table.type == DType::kInt64 ? static_cast<const std::int64_t*>(rows.values)[at]
                                    : static_cast<std::int64_t>(static_cast<const float*>(rows.values)[at]));
  }
  return sums;
}

// Takes one rank's lookups to reduced rows, as the trainer does.
class Reduction {
 public:
  Reduction(Communicator& communicator, const std::vector<TableShape>& tables, const SparseOptions& options, Link link)
      : communicator_(communicator),
        tables_(tables),
        floats_(tables.size()),
        reduce_(communicator, tables, link, options) {
    for (const TableShape& table : tables) mergers_.push_back(communicator.device().rows().make_merger(table));
    mine_.resize(tables.size());
  }

  std::span<const Rows> step(const std::vector<Lookups>& lookups) {
    for (std::size_t table = 0; table < tables_.size(); ++table) {
      const auto& [ids, whole] = lookups[table];
      floats_[table].assign(whole.begin(), whole.end());
      const void* values = floats_[table].data();
      if (tables_[table].type == DType::kInt64) values = whole.data();
      table % 2 == 0 ? mergers_[table]->clear_into(reduce_.room(table)) : mergers_[table]->clear();
      mergers_[table]->add(ids.data(), values, ids.size());
      mine_[table] = ids.empty() ? Rows{} : mergers_[table]->finish();
    }
    const std::span<const Rows> reduced = reduce_(mine_);
    communicator_.wait();
    return reduced;
  }

  [[nodiscard]] const SparseTraffic& traffic(std::size_t table = 0) const { return reduce_.traffic()[table]; }

 private:
  Communicator& communicator_;
  std::vector<TableShape> tables_;
  std::vector<std::vector<float>> floats_;
  std::vector<std::unique_ptr<RowMerger>> mergers_;
  std::vector<Rows> mine_;
  SparseAllReduce reduce_;
};

}  // namespace lockstep
