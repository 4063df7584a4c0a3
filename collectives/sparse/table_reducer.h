// One table's part in each phase of a step. SparseAllReduce takes all tables through a phase before the next, which is
// how they come to share the rounds:
//
//   all-gather     plan, reserve, push_to_all, merge_all
//   hashed owners  plan, reserve, push_to_owners, merge_owned, pull_from_owners, finish_pull
//   dense          plan, reserve, pack, unpack
//   a shortcut     plan, adopt
#pragma once

#include <algorithm>
#include <memory>

#include "collectives/sparse/cost_model.h"
#include "collectives/sparse/round.h"
#include "collectives/sparse/row_counts.h"
#include "collectives/sparse/row_store.h"
#include "collectives/sparse/sparse_all_reduce.h"

namespace lockstep {

class TableReducer {
 public:
  TableReducer(Communicator& communicator, RowCounts& counts, std::size_t index, TableShape table, bool bfloat16);

  // Chooses the scheme. A table that no rank touched needs no further phase.
  void plan(const Rows& mine, SparseScheme asked, Link link);
  [[nodiscard]] bool travels_by(SparseScheme scheme) const { return travels_ && traffic_.scheme == scheme; }
  void reserve();

  [[nodiscard]] const Rows& mine() const { return mine_; }
  void follow_moved(const Rows& mine) { mine_ = mine; }
  void adopt(const Rows& sums, SparseScheme scheme, std::uint64_t bytes_sent);

  void push_to_all(Round& round);
  void merge_all();

  void push_to_owners(Round& round);
  Rows merge_owned();
  void replace_owned(const Rows& sums, std::span<const std::int64_t> rows_of_rank);  // By those of a larger group.
  void pull_from_owners(Round& round);
  void finish_pull() { widen(sums_); }

  [[nodiscard]] std::size_t dense_bytes() const;
  void pack(void* dense);
  void unpack(const void* dense, std::uint64_t bytes_sent);

  [[nodiscard]] const TableShape& shape() const { return table_; }
  [[nodiscard]] const Rows& result() const { return result_; }
  [[nodiscard]] const SparseTraffic& traffic() const { return traffic_; }

 private:
  void check(std::span<const std::int64_t> rows_of_rank) const;
  void require_plausible(int peer, std::int64_t rows, std::int64_t most) const;
  [[nodiscard]] std::int64_t most_sums() const { return std::min(traffic_.rows_of_all_ranks, table_.rows); }
  const std::byte* narrow(const void* values, std::size_t rows);
  void make_room_for_narrow(const RowStore& store);
  void widen(const RowStore& store);
  void send(Round& round, int to, const std::int64_t* ids, const std::byte* on_wire, std::size_t count);
  void receive(Round& round, int from, const RowStore& store) const;
  Rows merge_inbox(const std::int64_t* own_ids, const void* own_values, std::size_t own_count);
  Rows merge_into_lent();
  void set_result(const std::int64_t* ids, const void* values, std::size_t capacity);

  Device& device_;
  RowCounts& counts_;
  std::size_t index_;
  TableShape table_;
  int rank_;
  int ranks_;
  bool is_narrow_;  // Whether rows travel as bfloat16.
  std::size_t wire_row_bytes_;
  bool travels_ = false;

  UnionEstimator estimator_;
  std::unique_ptr<RowMerger> merger_;
  RowStore outbox_;
  RowStore inbox_;
  RowStore sums_;
  Buffer narrow_out_;
  Buffer narrow_in_;  // Laid out as the store into which it is widened.

  RowSpan lent_;  // The merger's own memory, into which the only peer's rows are received.
  Rows mine_;
  Rows owned_;
  Rows result_;
  SparseTraffic traffic_;
};

}  // namespace lockstep
