#include "worker/trainer/memory_fitter.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "worker/agreement/agreement.h"

namespace lockstep {

void MemoryFitter::shrink(const StepWork& work, const Vote& vote) {
  if (!rule_before_step_) rule_before_step_ = planner_.rule();
  CutRule rule = planner_.rule();
  for (int rank = 0; rank < std::ssize(rule.ranks); ++rank) {
    if (!vote.raised_by(rank, VoteFlag::kOutOfMemory)) continue;
    const MicroBatch& failed = work.micro_batches[vote.blamed_by(rank)];
    if (!planner_.can_split(failed)) {
      leave_out_costliest(work, failed);
      return;
    }
    const std::int64_t half = failed.size() / 2;
    if (rule.fixed_size > 0) {
      rule.fixed_size = std::min(rule.fixed_size, half);
    } else {
      // Rounds up, or an odd micro-batch would become three passes where two may do.
      rule.ranks[rank].cost_limit =
          failed.cost / static_cast<double>(failed.size()) * static_cast<double>(failed.size() - half);
    }
    if (std::ranges::find(ranks_out_of_memory_, rank) == ranks_out_of_memory_.end())
      ranks_out_of_memory_.push_back(rank);
  }
  planner_.set_rule(std::move(rule));
}

void MemoryFitter::leave_out_costliest(const StepWork& work, const MicroBatch& micro_batch) {
  const std::int64_t index = micro_batch.samples.front().index;
  const std::string what = text(data_.describe(index), " does not fit in the memory of rank ", micro_batch.rank,
                                " even in the smallest pass (step ", work.step, ")");
  const char* const remedy = " Raise --memory-limit if it is set, or use a smaller model or a device with more memory.";
  if (exact_) {
    throw AgreedFailure{kExitBadInput, text(what, ", and --exact never leaves a sample out.", remedy, advice_())};
  }
  // If more than a few samples do not fit, the model is too large rather than the samples.
  if (++left_out_ > std::max<std::int64_t>(2, work.samples / 16) || work.samples <= planner_.rule().least) {
    throw AgreedFailure{kExitBadInput, text(what, ", and too few others do.", remedy, advice_())};
  }
  log_.warn(what + "; it is skipped");
  planner_.leave_out(work.step, index);
  // Restore the sizes: they failed because of this sample, and may fit the others.
  planner_.set_rule(*rule_before_step_);
  ranks_out_of_memory_.clear();
}

std::int64_t MemoryFitter::end_step(const StepWork& work) {
  const std::optional<CutRule> before = std::exchange(rule_before_step_, std::nullopt);
  std::vector<int> ranks = std::exchange(ranks_out_of_memory_, {});
  if (ranks.empty()) return std::exchange(left_out_, 0);

  std::ranges::sort(ranks);
  if (before->fixed_size > 0) {
    throw AgreedFailure{
        kExitBadInput,
        text("--micro-batch ", before->fixed_size, " does not fit in the memory of ", name_ranks(ranks), " (step ",
             work.step, "); --micro-batch ", planner_.rule().fixed_size, " does. ",
             exact_ ? "Use that, with another --out if this run has been saved." : "Use that, or --micro-batch auto.")};
  }
  const auto passes = std::ranges::count(work.micro_batches, ranks.front(), &MicroBatch::rank);
  log_.write(
      std::exchange(warned_, true) ? Severity::kDetail : Severity::kWarning,
      text(name_ranks(ranks), " ran out of memory in step ", work.step, ", which was redone in smaller passes (",
           passes, " on rank ", ranks.front(), "). The batch is unchanged, and later steps keep the size that fits."));
  return std::exchange(left_out_, 0);
}

}  // namespace lockstep
