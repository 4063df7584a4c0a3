// Which samples form each step: a pure function of the seed and the step, so there is no position to checkpoint.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "worker/plan/block_order.h"
#include "worker/plan/sample.h"

namespace lockstep {

struct BatchPlan {
  std::int64_t samples = 0;
  std::int64_t batch = 0;
  std::int64_t least = 1;  // An epoch's last batch joins the one before it if it is smaller than this.
  std::uint64_t seed = 0;
  bool shuffle = true;
  bool drop_last = false;
  // The running total of the samples' weights, if they have any. An epoch is then `samples` draws by weight.
  std::span<const double> cumulative_weights;

  Blocks blocks;
  Partitions partitions;
  std::shared_ptr<BlockOrder> block_order;

  // Plans by these blocks from now on. Zero lets it choose the number of partitions or the window.
  void read_in(Blocks stored, std::int64_t micro_batch, std::int64_t partition_count, std::int64_t window);

  [[nodiscard]] std::int64_t steps_per_epoch() const;
  [[nodiscard]] std::int64_t epoch_of(std::int64_t step) const;  // Steps and epochs count from 1.
  [[nodiscard]] std::vector<Sample> samples_of(std::int64_t step) const;

  // These three need blocks.
  [[nodiscard]] std::vector<Sample> samples_of(std::int64_t step, std::int64_t partition) const;
  // A sample of each block that the step would read if windows were not shuffled.
  [[nodiscard]] std::vector<std::int64_t> blocks_of(std::int64_t step, std::int64_t partition) const;
  // How many steps before that a block may be needed.
  [[nodiscard]] std::int64_t steps_in_a_window() const;
};

// A seeded split of [0, samples), each part in ascending order. Training keeps at least one sample.
struct Split {
  std::vector<std::int64_t> train;
  std::vector<std::int64_t> eval;
};
Split split_samples(std::int64_t samples, double eval_share, std::uint64_t seed);

}  // namespace lockstep
