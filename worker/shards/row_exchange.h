// Fetches rows from their owners, and brings their gradients to the owners. All tables share each round of messages.
#pragma once

#include "worker/shards/shard_group.h"

namespace lockstep {

// The rows that this worker needs for one step or one part of an evaluation, and those that it owes to the others.
struct RowRequest {
  struct Peer {
    std::vector<std::uint32_t> awaited;  // The positions of the rows that it has yet to send us.
    std::vector<std::int64_t> owed;      // The ids of those that we have yet to send it.
    std::size_t ids_sent = 0;            // These also count ids that it holds but the other owner serves.
    std::size_t ids_received = 0;
  };

  struct OfTable {
    IdIndex wanted;                // An id's number is its position in `rows`.
    std::shared_ptr<Buffer> rows;  // In host memory.
    std::vector<Peer> peers;
    std::vector<std::int64_t> asked;  // Every id of our shards that any rank wants.
  };

  explicit RowRequest(std::size_t table_count) : tables(table_count) {}

  void clear();
  void declare(std::span<const at::Tensor> ids_by_table);

  std::vector<OfTable> tables;
};

// A table's gradient on this worker, in host memory: a row for each position that was looked up.
struct RowGradient {
  std::span<const std::int64_t> positions;
  const std::byte* values = nullptr;
};

// Everything here is collective, and has finished on return.
class RowExchange {
 public:
  RowExchange(ShardedState& state, ShardGroup& group, Communicator& communicator);

  enum class Use : std::uint8_t { kReading, kTraining };

  // Tells the owners which rows are wanted. Returns false, and sends no ids, unless all ranks say `is_complete`.
  bool ask(RowRequest& request, Use use, bool is_complete = true);

  // Sends the rows that the step of `running` cannot change, because nobody has asked for them in it.
  void deliver_unaffected(RowRequest& request, const RowRequest& running);
  void deliver(RowRequest& request, Averaging averaging = {});  // All that are still owed.

  // Afterwards each table's sums() has the gradients of this worker's shards, added in rank order.
  void push(const RowRequest& request, std::span<const RowGradient> gradients);

  [[nodiscard]] std::span<const std::int64_t> rows_asked_by_shard() const { return rows_asked_; }  // In training.

 private:
  using Lists = std::vector<std::vector<RowRequest::Peer>*>;  // By table.

  [[nodiscard]] const std::vector<int>& owners_of(std::int64_t id) const;
  void send_rows(RowRequest& request, const Lists& lists, Averaging averaging);
  void sort_by_owner(RowRequest::OfTable& table, std::vector<std::vector<std::int64_t>>& mirrored, Use use) const;

  ShardedState& state_;
  const ShardGroup& group_;
  int rank_;
  int ranks_;
  std::size_t table_count_;
  ParcelExchange& exchange_;
  Parcels out_;
  Parcels in_;
  std::vector<std::vector<std::vector<std::int64_t>>> mirrored_;  // By table and rank.
  IdIndex affected_;
  std::vector<std::int64_t> rows_asked_;
};

}  // namespace lockstep
