// Ways to sum rows that only some layouts of ranks allow. They take the place of all-gather and hashed owners.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "collectives/sparse/sparse_all_reduce.h"

namespace lockstep {

class Shortcut {
 public:
  struct Table {
    std::size_t index = 0;
    Rows mine;  // Its capacity is its count.
    std::span<const std::int64_t> rows_of_rank;

    Rows sums;
    SparseScheme scheme = SparseScheme::kAllGather;  // The one that it resembles.
    std::uint64_t bytes_sent = 0;
  };

  virtual ~Shortcut() = default;

  // Collective. Returns false on all ranks if it cannot be taken after all.
  virtual bool reduce(std::span<Table> tables) = 0;
  [[nodiscard]] virtual std::span<std::byte> room(std::size_t /*table*/) { return {}; }
};

// For ranks that all share memory. Each reads its peers' rows where they lie, and appends them to its own.
std::unique_ptr<Shortcut> make_in_place_shortcut(Communicator& communicator, const std::vector<TableShape>& tables);

// Merges within each host first, so that a row crosses a host's link once, and not once for each of its ranks. Null
// unless there are several hosts, which all have the same number of ranks, and more than one.
std::unique_ptr<Shortcut> make_two_level_shortcut(Communicator& communicator, const std::vector<TableShape>& tables,
                                                  const SparseOptions& options);

}  // namespace lockstep
