#include "worker/plan/batch_plan.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/random.h"
#include "worker/plan/permutation.h"

namespace lockstep {

namespace {

// Draw k falls in the k-th of equal slices of the total weight, so each sample comes almost exactly as often as its
// weight says in every epoch, not only on average.
std::int64_t drawn_sample(const BatchPlan& plan, std::int64_t draw, double within) {
  const bool by_block = !plan.blocks.cumulative_weights.empty();
  const std::span<const double> cumulative = by_block ? plan.blocks.cumulative_weights : plan.cumulative_weights;
  if (cumulative.empty()) return draw;
  const double point = (static_cast<double>(draw) + within) / static_cast<double>(plan.samples) * cumulative.back();
  const auto last = std::ranges::lower_bound(cumulative, cumulative.back());  // Those after it have no weight.
  const std::int64_t found = std::upper_bound(cumulative.begin(), last, point) - cumulative.begin();
  if (!by_block) return found;
  const double before = found > 0 ? cumulative[found - 1] : 0;
  const std::int64_t first = found > 0 ? plan.blocks.ends[found - 1] : 0;
  const std::int64_t size = plan.blocks.ends[found] - first;
  const double share = (point - before) / (cumulative[found] - before);
  return first + std::min(static_cast<std::int64_t>(share * static_cast<double>(size)), size - 1);
}

class Draws {
 public:
  Draws(const BatchPlan& plan, std::int64_t epoch)
      : plan_(plan),
        slices_(derive_seed(plan.seed, SeedUse::kDraw, epoch)),
        augmentation_(derive_seed(plan.seed, SeedUse::kAugmentation, epoch)) {}

  Sample operator[](std::int64_t draw) const {
    return {drawn_sample(plan_, draw, Random{derive_seed(slices_, draw)}.unit()), derive_seed(augmentation_, draw)};
  }

 private:
  const BatchPlan& plan_;
  std::uint64_t slices_;
  std::uint64_t augmentation_;
};

// Draws rise with the samples, so each block has a run of them. A heavy block's run is split, to spread it over the
// epoch.
std::vector<std::int64_t> blocks_of_draws(const BatchPlan& plan) {
  const std::span<const std::int64_t> ends = plan.blocks.ends;
  const auto weight_up_to = [&](std::size_t block) {
    if (!plan.blocks.cumulative_weights.empty()) return plan.blocks.cumulative_weights[block];
    return ends[block] > 0 ? plan.cumulative_weights[ends[block] - 1] : 0;
  };
  const bool weighted = !plan.blocks.cumulative_weights.empty() || !plan.cumulative_weights.empty();
  std::int64_t longest = ends.front();
  for (std::size_t block = 1; block < ends.size(); ++block) longest = std::max(longest, ends[block] - ends[block - 1]);

  std::vector<std::int64_t> runs;
  for (std::size_t block = 0; block < ends.size(); ++block) {
    const std::int64_t first = runs.empty() ? 0 : runs.back();
    const std::int64_t end =
        weighted ? std::llround(weight_up_to(block) / weight_up_to(ends.size() - 1) * static_cast<double>(plan.samples))
                 : ends[block];
    const std::int64_t pieces = (end - first + longest - 1) / longest;
    for (std::int64_t piece = 1; piece <= pieces; ++piece) runs.push_back(first + ((end - first) * piece / pieces));
  }
  return runs;
}

// A partition has its slots of every full batch, and its share of what is left over.
BlockOrder::Stretch stretch_of(const BatchPlan& plan, std::int64_t epoch, std::int64_t partition) {
  const auto start_of = [&](std::int64_t each) {
    const std::int64_t slot = plan.partitions.first_slot(each);
    return (plan.samples / plan.batch * slot) + (plan.samples % plan.batch * slot / plan.batch);
  };
  return {epoch, start_of(partition), start_of(partition + 1) - start_of(partition)};
}

// Which of `size` samples a step takes, if every step has `slots` for them.
std::pair<std::int64_t, std::int64_t> range_of(const BatchPlan& plan, std::int64_t step, std::int64_t slots,
                                               std::int64_t size) {
  const std::int64_t within = (step - 1) % plan.steps_per_epoch();
  return {within * slots, within + 1 == plan.steps_per_epoch() && !plan.drop_last ? size : (within + 1) * slots};
}

}  // namespace

void BatchPlan::read_in(Blocks stored, std::int64_t micro_batch, std::int64_t partition_count, std::int64_t window) {
  constexpr std::int64_t kMostPartitions = 32;
  constexpr std::int64_t kBlocksInAWindow = 64;
  constexpr std::int64_t kLeastWindow = 16384;
  blocks = stored;
  std::vector<std::int64_t> runs = blocks_of_draws(*this);
  const std::int64_t mean_size = samples / std::ssize(runs);
  if (window == 0) window = std::max(kLeastWindow, std::max(kBlocksInAWindow, 2 * partition_count) * mean_size);
  partitions = {partition_count, batch, micro_batch};
  if (partition_count == 0) {
    // A power of two divides evenly among the usual numbers of hosts. Each holds equally many blocks of the window,
    // and too many left over would leave parts of sorted data out of it.
    const std::int64_t open = std::max<std::int64_t>(window / mean_size, 1);
    auto by_blocks = static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(std::min(std::ssize(runs) / 4, open)));
    while (by_blocks > 1 && 8 * (open % by_blocks) > open) by_blocks /= 2;
    partitions.count =
        std::clamp<std::int64_t>(std::min(by_blocks, partitions.most(least)), 1, shuffle ? kMostPartitions : 1);
  }
  block_order = std::make_shared<BlockOrder>(std::move(runs), partitions.count, shuffle ? window : 0, seed);
}

std::int64_t BatchPlan::steps_per_epoch() const {
  return std::max<std::int64_t>(1, (samples / batch) + (samples % batch >= least && !drop_last ? 1 : 0));
}

std::int64_t BatchPlan::epoch_of(std::int64_t step) const { return ((step - 1) / steps_per_epoch()) + 1; }

std::vector<Sample> BatchPlan::samples_of(std::int64_t step) const {
  const std::int64_t epoch = epoch_of(step);
  const auto [first, end] = range_of(*this, step, batch, samples);
  const Permutation order{samples, derive_seed(seed, SeedUse::kOrder, epoch)};
  const Draws draws{*this, epoch};
  std::vector<Sample> chosen;
  chosen.reserve(end - first);
  for (std::int64_t at = first; at < end; ++at) chosen.push_back(draws[shuffle ? order[at] : at]);
  return chosen;
}

std::vector<Sample> BatchPlan::samples_of(std::int64_t step, std::int64_t partition) const {
  const BlockOrder::Stretch stretch = stretch_of(*this, epoch_of(step), partition);
  const auto [first, end] = range_of(*this, step, partitions.slots(partition), stretch.size);
  const Draws draws{*this, stretch.epoch};
  std::vector<Sample> chosen;
  chosen.reserve(end - first);
  for (std::int64_t at = first; at < end; ++at) chosen.push_back(draws[block_order->at(stretch, at)]);
  return chosen;
}

std::vector<std::int64_t> BatchPlan::blocks_of(std::int64_t step, std::int64_t partition) const {
  const BlockOrder::Stretch stretch = stretch_of(*this, epoch_of(step), partition);
  const auto [first, end] = range_of(*this, step, partitions.slots(partition), stretch.size);
  std::vector<std::int64_t> found = block_order->blocks_in({stretch.epoch, stretch.first + first, end - first});
  for (std::int64_t& each : found) each = drawn_sample(*this, each, 0);
  return found;
}

std::int64_t BatchPlan::steps_in_a_window() const { return (block_order->window() * partitions.count / batch) + 1; }

Split split_samples(std::int64_t samples, double eval_share, std::uint64_t seed) {
  const auto wanted = static_cast<std::int64_t>(std::llround(eval_share * static_cast<double>(samples)));
  const std::int64_t held_out = std::min(wanted, samples - 1);
  const Permutation order{samples, derive_seed(seed, SeedUse::kSplit)};
  std::vector<bool> for_eval(samples);
  for (std::int64_t position = 0; position < held_out; ++position) for_eval[order[position]] = true;

  Split split;
  split.eval.reserve(std::max<std::int64_t>(held_out, 0));
  split.train.reserve(samples);
  for (std::int64_t index = 0; index < samples; ++index) (for_eval[index] ? split.eval : split.train).push_back(index);
  return split;
}

}  // namespace lockstep
