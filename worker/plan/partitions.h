// Data that is read in order is split into a fixed number of partitions, each of which fills fixed slots of every
// batch. So the order does not depend on the workers, and a worker keeps its partitions from step to step.
#pragma once

#include <algorithm>
#include <cstdint>

namespace lockstep {

struct Partitions {
  std::int64_t count = 0;  // Zero if the data is shuffled as a whole.
  std::int64_t batch = 0;
  std::int64_t micro_batch = 0;  // If it defines the run. Otherwise a resume may change it, so it decides nothing here.

  // The most that leaves each of them `least` slots, and whole micro-batches.
  [[nodiscard]] std::int64_t most(std::int64_t least) const { return batch / std::max(micro_batch, least); }

  [[nodiscard]] std::int64_t first_slot(std::int64_t partition) const {
    if (partition == count) return batch;
    const std::int64_t unit = micro_batch > 0 && count * micro_batch <= batch ? micro_batch : 1;
    return partition * (batch / unit) / count * unit;
  }
  [[nodiscard]] std::int64_t slots(std::int64_t partition) const {
    return first_slot(partition + 1) - first_slot(partition);
  }
};

}  // namespace lockstep
