// An epoch's order for data that is stored in blocks. The blocks are permuted, that sequence is cut into partitions,
// and each partition is shuffled a window at a time. Any position is found by arithmetic.
#pragma once

#include <deque>
#include <vector>

#include "worker/plan/partitions.h"

namespace lockstep {

class BlockOrder {
 public:
  // One partition's part of an epoch's sequence.
  struct Stretch {
    std::int64_t epoch = 0;
    std::int64_t first = 0;
    std::int64_t size = 0;
  };

  // `ends` rises strictly. `window` counts the samples of all partitions; zero keeps the stored order.
  BlockOrder(std::vector<std::int64_t> ends, std::int64_t partitions, std::int64_t window, std::uint64_t seed);

  [[nodiscard]] std::int64_t window() const { return window_; }  // Of one partition.

  // The stored position of the sample that comes at `offset`.
  std::int64_t at(const Stretch& stretch, std::int64_t offset);

  // A stored position in each block that lies in the stretch, before the windows are shuffled.
  std::vector<std::int64_t> blocks_in(const Stretch& stretch);

 private:
  struct Sequence {
    std::int64_t epoch = 0;
    std::vector<std::int64_t> blocks;
    std::vector<std::int64_t> ends;
  };

  [[nodiscard]] std::vector<std::int64_t> permuted_blocks(std::int64_t epoch) const;
  const Sequence& sequence_of(std::int64_t epoch);

  std::vector<std::int64_t> ends_;
  std::int64_t partitions_;
  std::int64_t window_;
  std::uint64_t seed_;
  std::deque<Sequence> recent_;
};

}  // namespace lockstep
