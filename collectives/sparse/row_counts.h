// The row counts that size every transfer. They are computed on the device and sent from there. The host reads those of
// all tables at once, since on a GPU each read drains the queue.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "collectives/communicator.h"
#include "collectives/sparse/round.h"

namespace lockstep {

// What the host knows of one table after share(). The lists have an entry for each rank.
struct TableCounts {
  std::span<const std::int64_t> rows;       // What each rank holds.
  std::span<const std::int64_t> to_owner;   // Of this rank's rows, those that each rank owns.
  std::span<const std::int64_t> from_rank;  // Of each rank's rows, those that this rank owns.
  std::int64_t last_union = 0;
};

class RowCounts {
 public:
  RowCounts(Communicator& communicator, std::size_t tables, std::optional<OwnerHash> owners);

  [[nodiscard]] OwnerHash owners() const { return owners_.value(); }

  // The first round of a step. Without owners, `to_owner` and `from_rank` stay zero.
  void share(std::span<const Rows> mine);
  [[nodiscard]] TableCounts of(std::size_t table) const;

  // The extra round of the hashed-owners scheme: how many rows each owner has after merging.
  void set_own_count(std::size_t table, const Rows& rows);
  void share_owned();
  [[nodiscard]] std::span<const std::int64_t> owned(std::size_t table) const;

  // The device address of the count of a table's result. The next share() reads it back.
  [[nodiscard]] std::int64_t* union_count(std::size_t table) const;
  void set_union(std::size_t table, std::int64_t rows);

 private:
  void all_gather_and_read(std::vector<std::int64_t>& by_table);

  // Offsets in words, into both the device's buffer and its copy on the host.
  [[nodiscard]] std::size_t gathered_at(int rank) const { return static_cast<std::size_t>(rank) * tables_; }
  [[nodiscard]] std::size_t to_owner_at(std::size_t table) const { return (tables_ + table) * ranks_; }
  [[nodiscard]] std::size_t from_rank_at(std::size_t table) const { return (2 * tables_ + table) * ranks_; }
  [[nodiscard]] std::size_t union_at(std::size_t table) const { return 3 * tables_ * ranks_ + table; }

  Communicator& communicator_;
  Round round_;
  std::size_t tables_;
  std::size_t ranks_;
  std::optional<OwnerHash> owners_;
  Buffer on_device_;
  Buffer on_host_;
  std::vector<std::int64_t> rows_;
  std::vector<std::int64_t> owned_;
};

}  // namespace lockstep
