// Which samples of a stream form each step. Every partition is read in order, a chunk for each step, so a position is
// arithmetic too. Only where a partition ends must be learned, by reading one chunk ahead.
#pragma once

#include <span>
#include <vector>

#include "worker/plan/partitions.h"
#include "worker/plan/sample.h"

namespace lockstep {

// A sample of a stream, which travels as Sample::index.
struct StreamIndex {
  static constexpr int kEpochShift = 40;

  std::int64_t epoch = 0;
  std::int64_t partition = 0;
  std::int64_t position = 0;

  [[nodiscard]] std::int64_t packed(std::int64_t partitions) const {
    return (epoch << kEpochShift) + (position * partitions) + partition;
  }
  static StreamIndex of(std::int64_t index, std::int64_t partitions) {
    const std::int64_t within = index & ((std::int64_t{1} << kEpochShift) - 1);
    return {index >> kEpochShift, within % partitions, within / partitions};
  }
};

// One epoch, whose chunks count from 0.
class StreamPlan {
 public:
  struct Rules {
    Partitions partitions;
    std::int64_t least = 1;  // A partition's last chunk joins the one before it if it is smaller than this.
    bool drop_last = false;  // The epoch ends as soon as a batch would be short.
    std::uint64_t seed = 0;
  };

  StreamPlan(const Rules& rules, std::int64_t epoch);

  [[nodiscard]] std::int64_t epoch() const { return epoch_; }
  [[nodiscard]] bool end_is_known(std::int64_t partition) const;

  // Takes how many samples each partition has in a chunk, and returns whether any has newly ended.
  bool learn(std::int64_t chunk, std::span<const std::int64_t> counts);

  // These take a partition to be endless until its end is known.
  [[nodiscard]] bool has_samples(std::int64_t chunk) const;
  [[nodiscard]] std::vector<std::vector<Sample>> samples_of(std::int64_t chunk) const;  // By partition.

 private:
  [[nodiscard]] std::vector<std::int64_t> counts_of(std::int64_t chunk) const;

  Rules rules_;
  std::int64_t epoch_;
  std::vector<std::int64_t> lengths_;
};

}  // namespace lockstep
