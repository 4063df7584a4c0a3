#include <c10/core/GradMode.h>

#include <cmath>

#include "base/text.h"
#include "worker/agreement/together.h"
#include "worker/trainer/step.h"

namespace lockstep {

std::string Step::explain_skip() {
  const StepWork& work = *work_;
  if (work.samples == 0) return "too few of its samples can be loaded";
  if (vote_.weight() == 0) return "its loss has no weight";
  constexpr std::size_t kMostNamed = 8;
  const Dataset& data = replica_.task.train_data();
  const bool by_loss = !std::isfinite(vote_.loss());
  std::vector<std::string> culprits;
  std::vector<std::string> suspects;
  together(group_.host, [&] {
    const c10::NoGradGuard no_gradients;
    const FirstValuesOnly any_rows{replica_.model};
    replica_.watch.begin(WeightWatch::Mode::kEvaluation);
    replica_.task.set_training(false);
    for (std::size_t at = 0; at < work.micro_batches.size(); ++at) {
      const MicroBatch& micro_batch = work.micro_batches[at];
      if (micro_batch.rank != group_.rank() || (by_loss && std::isfinite(vote_.loss_of(at)))) continue;
      for (const Sample& sample : micro_batch.samples) {
        std::vector<std::string>& list =
            stage_->is_finite(replica_.compute.upload(data.load({&sample, 1}))) ? suspects : culprits;
        replica_.watch.revert_writes();
        if (list.size() < kMostNamed) list.push_back(data.describe(sample.index));
        if (culprits.size() == kMostNamed) break;
      }
    }
    replica_.task.set_training(true);
    replica_.model.running_stats().restore();
  });

  const auto by_rank = [&](const std::vector<std::string>& mine) {
    std::vector<std::string> parts;
    for (const RankGroup& group : group_by_value(group_.host.all_gather(joined(mine)))) {
      if (!group.value.empty() && parts.size() < kMostNamed) {
        parts.push_back(text(group.value, " on ", name_ranks(group.ranks)));
      }
    }
    return joined(parts, "; ");
  };
  if (const std::string named = by_rank(culprits); !named.empty())
    return "the model's output is not finite for " + named;
  if (by_loss) return "the loss is not finite in the micro-batches that start with " + by_rank(suspects);
  return "the loss is finite, but its gradient is not";
}

}  // namespace lockstep
