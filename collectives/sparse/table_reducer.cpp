#include "collectives/sparse/table_reducer.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <stdexcept>

#include "base/error.h"
#include "base/text.h"

namespace lockstep {

TableReducer::TableReducer(Communicator& communicator, RowCounts& counts, std::size_t index, TableShape table,
                           bool bfloat16)
    : device_(communicator.device()),
      counts_(counts),
      index_(index),
      table_(table),
      rank_(communicator.rank()),
      ranks_(communicator.size()),
      is_narrow_(bfloat16 && table.type == DType::kFloat32),
      wire_row_bytes_(table.row_bytes() / (is_narrow_ ? 2 : 1)),
      estimator_(table.rows),
      outbox_(device_, table),
      inbox_(device_, table),
      sums_(device_, table) {
  if (table.rows < 0 || table.width <= 0 || table.type == DType::kFloat64) {
    throw std::invalid_argument(text("sparse all-reduce: table ", index, " is ", table.rows, " x ", table.width,
                                     "; it needs at least one column, of floats or 64-bit integers"));
  }
  if (ranks_ > 1) merger_ = device_.rows().make_merger(table);
}

void TableReducer::plan(const Rows& mine, SparseScheme asked, Link link) {
  const TableCounts counts = counts_.of(index_);
  mine_ = mine;
  check(counts.rows);
  estimator_.learn(counts.last_union);
  const SparseLoad load{.table = table_,
                        .ranks = ranks_,
                        .most_rows = static_cast<double>(std::ranges::max(counts.rows)),
                        .union_rows = estimator_.estimate(counts.rows)};
  traffic_ = {.scheme = SparseScheme::kAllGather,
              .local_rows = counts.rows[static_cast<std::size_t>(rank_)],
              .rows_of_all_ranks = std::reduce(counts.rows.begin(), counts.rows.end())};
  mine_.capacity = static_cast<std::size_t>(traffic_.local_rows);

  travels_ = ranks_ > 1 && traffic_.rows_of_all_ranks > 0;
  if (!travels_) {
    counts_.set_union(index_, traffic_.local_rows);
    set_result(mine_.ids, mine_.values, mine_.capacity);
    return;
  }
  traffic_.scheme = asked == SparseScheme::kAuto ? choose_scheme(load, link) : asked;
}

void TableReducer::adopt(const Rows& sums, SparseScheme scheme, std::uint64_t bytes_sent) {
  travels_ = false;
  traffic_.scheme = scheme;
  traffic_.bytes_sent = bytes_sent;
  device_.copy(counts_.union_count(index_), sums.count, sizeof(std::int64_t));
  set_result(sums.ids, sums.values, sums.capacity);
}

void TableReducer::reserve() {
  if (!travels_) return;
  const TableCounts counts = counts_.of(index_);
  if (traffic_.scheme != SparseScheme::kDense) merger_->clear();
  if (traffic_.scheme == SparseScheme::kAllGather) {
    lent_ = ranks_ == 2 && !is_narrow_ ? merger_->lend(static_cast<std::size_t>(counts.rows[1 - rank_])) : RowSpan{};
    if (lent_.count == 0) inbox_.cut(counts.rows, is_narrow_ ? -1 : rank_);
  } else if (traffic_.scheme == SparseScheme::kHashedOwners) {
    for (int peer = 0; peer < ranks_; ++peer) require_plausible(peer, counts.from_rank[peer], counts.rows[peer]);
    outbox_.cut(counts.to_owner);
    inbox_.cut(counts.from_rank, rank_);
  } else {
    // On a GPU, reserve every row: an aborted sum may mark any of them, and is unpacked before the host finds out.
    sums_.cut(std::array{device_.is_host() ? most_sums() : table_.rows});
  }
}

// With bfloat16, a rank sends its rows to itself too, so that all sum the same rounded values.
void TableReducer::push_to_all(Round& round) {
  const std::byte* const values = narrow(mine_.values, mine_.capacity);
  make_room_for_narrow(inbox_);
  const auto swap_with = [&](int peer) {
    send(round, peer, mine_.ids, values, mine_.capacity);
    if (lent_.count == 0) return receive(round, peer, inbox_);
    round.receive(peer, lent_.ids, lent_.count * sizeof(std::int64_t));
    round.receive(peer, lent_.values, lent_.count * wire_row_bytes_);
  };
  round.for_each_peer(swap_with);
  if (is_narrow_) swap_with(rank_);
}

void TableReducer::merge_all() {
  const Rows merged =
      lent_.count != 0 ? merge_into_lent() : merge_inbox(mine_.ids, mine_.values, is_narrow_ ? 0 : mine_.capacity);
  device_.copy(counts_.union_count(index_), merged.count, sizeof(std::int64_t));
  set_result(merged.ids, merged.values, std::min(merged.capacity, static_cast<std::size_t>(table_.rows)));
}

void TableReducer::push_to_owners(Round& round) {
  const RowSpan all = outbox_.all();
  if (mine_.capacity != 0) device_.rows().group_by_owner(all.ids, all.values, mine_, table_, counts_.owners());
  const std::byte* const values = narrow(all.values, all.count);
  make_room_for_narrow(inbox_);
  round.for_each_peer([&](int peer) {
    const RowSpan theirs = outbox_.part(peer);
    send(round, peer, theirs.ids, values + (theirs.ids - all.ids) * wire_row_bytes_, theirs.count);
    receive(round, peer, inbox_);
  });
}

Rows TableReducer::merge_owned() {
  const RowSpan kept = outbox_.part(rank_);
  owned_ = merge_inbox(kept.ids, kept.values, kept.count);
  counts_.set_own_count(index_, owned_);
  return owned_;
}

void TableReducer::replace_owned(const Rows& sums, std::span<const std::int64_t> rows_of_rank) {
  traffic_.rows_of_all_ranks = std::reduce(rows_of_rank.begin(), rows_of_rank.end());
  owned_ = sums;
  counts_.set_own_count(index_, owned_);
}

void TableReducer::pull_from_owners(Round& round) {
  std::int64_t capacity = most_sums();
  for (int owner = 0; const std::int64_t rows : counts_.owned(index_)) {
    require_plausible(owner++, rows, capacity);
    capacity -= rows;
  }
  sums_.cut(counts_.owned(index_));
  const std::size_t own = sums_.part(rank_).count;
  const std::byte* const values = narrow(owned_.values, own);
  make_room_for_narrow(sums_);
  const auto swap_with = [&](int peer) {
    send(round, peer, owned_.ids, values, own);
    receive(round, peer, sums_);
  };
  round.for_each_peer(swap_with);
  swap_with(rank_);
  const RowSpan all = sums_.all();
  counts_.set_union(index_, static_cast<std::int64_t>(all.count));
  set_result(all.ids, all.values, all.count);
}

std::size_t TableReducer::dense_bytes() const {
  return static_cast<std::size_t>(table_.rows) * (table_.row_bytes() + size_of(table_.type));
}

void TableReducer::pack(void* dense) {
  if (mine_.capacity == 0) {
    device_.zero(dense, dense_bytes());
  } else {
    device_.rows().to_dense(dense, mine_, table_);
  }
}

void TableReducer::unpack(const void* dense, std::uint64_t bytes_sent) {
  const RowSpan all = sums_.all();
  device_.rows().from_dense(all.ids, all.values, counts_.union_count(index_), dense, table_);
  set_result(all.ids, all.values, all.count);
  traffic_.bytes_sent = bytes_sent;
}

void TableReducer::check(std::span<const std::int64_t> rows_of_rank) const {
  for (int rank = 0; const std::int64_t rows : rows_of_rank) {
    if (rank != rank_ && !device_.is_host()) require_plausible(rank, rows, table_.rows);
    if (rows < 0 || rows > table_.rows) {
      throw std::invalid_argument(text("sparse all-reduce: rank ", rank, " brings ", rows, " rows of table ", index_,
                                       ", which on rank ", rank_, " has ", table_.rows,
                                       ". Rows must be merged first, and all ranks must have the same tables."));
    }
    if (rank++ == rank_ && static_cast<std::size_t>(rows) > mine_.capacity) {
      throw std::invalid_argument(text("sparse all-reduce: rank ", rank_, " brings ", rows, " rows of table ", index_,
                                       " in arrays that hold ", mine_.capacity));
    }
  }
}

// Checks a peer's count, since an aborted transfer between GPUs finishes with whatever its buffer held.
void TableReducer::require_plausible(int peer, std::int64_t rows, std::int64_t most) const {
  if (rows >= 0 && rows <= most) return;
  throw GroupError{text("sparse all-reduce: rank ", rank_, " was told of ", rows, " rows of table ", index_,
                        " on rank ", peer, ", where there can be ", most,
                        " at most. A rank is lost, or a link spoils data.")};
}

const std::byte* TableReducer::narrow(const void* values, std::size_t rows) {
  if (!is_narrow_ || rows == 0) return static_cast<const std::byte*>(values);
  lockstep::reserve(narrow_out_, rows * wire_row_bytes_, device_);
  device_.dense().to_bfloat16(narrow_out_.as<Bfloat16>(), static_cast<const float*>(values), rows * table_.width);
  return narrow_out_.data();
}

void TableReducer::make_room_for_narrow(const RowStore& store) {
  if (is_narrow_) lockstep::reserve(narrow_in_, store.all().count * wire_row_bytes_, device_);
}

void TableReducer::widen(const RowStore& store) {
  if (!is_narrow_) return;
  const RowSpan all = store.all();
  device_.dense().from_bfloat16(reinterpret_cast<float*>(all.values), narrow_in_.as<Bfloat16>(),
                                all.count * table_.width);
}

void TableReducer::send(Round& round, int to, const std::int64_t* ids, const std::byte* on_wire, std::size_t count) {
  round.send(to, ids, count * sizeof(std::int64_t));
  round.send(to, on_wire, count * wire_row_bytes_);
  if (to != rank_) traffic_.bytes_sent += count * (sizeof(std::int64_t) + wire_row_bytes_);
}

void TableReducer::receive(Round& round, int from, const RowStore& store) const {
  const RowSpan into = store.part(from);
  round.receive(from, into.ids, into.count * sizeof(std::int64_t));
  round.receive(from, is_narrow_ ? narrow_in_.data() + (into.ids - store.all().ids) * wire_row_bytes_ : into.values,
                into.count * wire_row_bytes_);
}

// Adding in rank order makes a float sum the same on every rank.
Rows TableReducer::merge_inbox(const std::int64_t* own_ids, const void* own_values, std::size_t own_count) {
  widen(inbox_);
  for (int rank = 0; rank < ranks_; ++rank) {
    const RowSpan theirs = inbox_.part(rank);
    if (theirs.count != 0) merger_->add(theirs.ids, theirs.values, theirs.count);
    if (rank == rank_ && own_count != 0) merger_->add(own_ids, own_values, own_count);
  }
  return merger_->finish();
}

// Addition is commutative, so with two ranks each can add its own rows to the peer's where those were received.
Rows TableReducer::merge_into_lent() {
  merger_->add(lent_.ids, lent_.values, lent_.count);
  merger_->add(mine_.ids, mine_.values, mine_.capacity);
  return merger_->finish();
}

void TableReducer::set_result(const std::int64_t* ids, const void* values, std::size_t capacity) {
  result_ = {.ids = ids, .values = values, .count = counts_.union_count(index_), .capacity = capacity};
}

}  // namespace lockstep
