#include "worker/trainer/block_fetcher.h"

namespace lockstep {

// A window needs all its blocks from its first step. Half a window more gives the last of them time to arrive.
void BlockFetcher::before_step(std::int64_t step) {
  constexpr std::int64_t kLeastLead = 8;
  const BatchPlan& plan = planner_.plan();
  const std::int64_t lead = std::min((plan.steps_in_a_window() * 3 / 2) + kLeastLead, plan.steps_per_epoch());
  std::vector<std::int64_t> own;
  for (std::int64_t each = 0; each < plan.partitions.count; ++each) {
    if (rank_of_slot(each, plan.partitions.first_slot(each), planner_.rule()) <= rank_ &&
        rank_of_slot(each, plan.partitions.first_slot(each + 1) - 1, planner_.rule()) >= rank_) {
      own.push_back(each);
    }
  }
  std::vector<std::int64_t> wanted;
  // After a resume, the open window also needs the blocks that its earlier steps would have announced.
  const std::int64_t earliest = step - std::min(plan.steps_in_a_window(), (step - 1) % plan.steps_per_epoch());
  for (next_step_ = std::max(next_step_, earliest); next_step_ <= std::min(step + lead, last_step_); ++next_step_) {
    for (const std::int64_t partition : own) {
      for (const std::int64_t index : plan.blocks_of(next_step_, partition)) {
        if (std::exchange(latest_[partition], index) != index) wanted.push_back(index);
      }
    }
  }
  if (!wanted.empty()) data_.prefetch(wanted);
}

}  // namespace lockstep
