#pragma once

#include <memory>
#include <span>
#include <vector>

#include "collectives/communicator.h"
#include "collectives/link.h"
#include "collectives/sparse/scheme.h"

namespace lockstep {

// What one table's last reduction did.
struct SparseTraffic {
  SparseScheme scheme = SparseScheme::kAuto;
  std::int64_t local_rows = 0;
  std::int64_t rows_of_all_ranks = 0;  // Before merging across ranks. Zero if no rank touched the table.
  std::uint64_t bytes_sent = 0;        // Without the counts, which all tables share.
};

struct SparseOptions {
  SparseScheme scheme = SparseScheme::kAuto;
  bool bfloat16 = false;          // Rows of floats travel as bfloat16, unless they lie in shared memory or go dense.
  std::vector<int> host_of_rank;  // If it is known: equal numbers for the ranks of a host.
};

// Sums the row gradients of several tables over all ranks. The tables share each round of messages. All ranks
// construct it with the same arguments.
class SparseAllReduce {
 public:
  SparseAllReduce(Communicator& communicator, const std::vector<TableShape>& tables, Link link,
                  SparseScheme scheme = SparseScheme::kAuto);
  SparseAllReduce(Communicator& communicator, const std::vector<TableShape>& tables, Link link,
                  const SparseOptions& options);
  ~SparseAllReduce();

  // For RowMerger::clear_into(), before each call. Rows that are merged there are never copied: peers read them in
  // place, and the sums overwrite them.
  [[nodiscard]] std::span<std::byte> room(std::size_t table);

  // `mine` holds this rank's merged rows of each table; `Rows{}` is none. Returns each table's rows that any rank
  // touched, with identical bits on all ranks, though not always in the same order. They may borrow from `mine`, and
  // are valid from the communicator's wait() until the next call. Each result's capacity is at most the table's rows,
  // and its arrays are at least that long.
  std::span<const Rows> operator()(std::span<const Rows> mine);

  [[nodiscard]] std::span<const SparseTraffic> traffic() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace lockstep
