// Data that can only be read in order, once for each partition. Its Dataset has the size zero, and gets each sample's
// place as a packed StreamIndex.
#pragma once

#include <span>
#include <vector>

#include "worker/plan/partitions.h"

namespace lockstep {

class Stream {
 public:
  // A chunk is as many of a partition's samples as it has slots.
  struct Place {
    Partitions partitions;
    std::uint64_t seed = 0;
    std::int64_t epoch = 0;  // From 1. Evaluation's is 0.
    std::int64_t chunk = 0;
  };

  static constexpr std::int64_t kReplaying = -1;  // In place of a count: its reader is on the way, so ask again.

  virtual ~Stream() = default;

  [[nodiscard]] virtual std::int64_t most_partitions() const = 0;
  [[nodiscard]] virtual bool repeatable() const = 0;  // Whether two readers of a partition get the same samples.

  // Nothing before this place is loaded until the next call.
  virtual void seek(const Place& place) = 0;

  // Reads one chunk of each of these partitions, and returns how many samples they have.
  virtual std::vector<std::int64_t> count(std::span<const std::int64_t> partitions, std::int64_t chunk) = 0;
};

}  // namespace lockstep
