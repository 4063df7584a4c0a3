#include "worker/plan/batch_plan.h"

#include <algorithm>
#include <cmath>

#include "base/random.h"
#include "worker/plan/permutation.h"

namespace lockstep {

std::int64_t BatchPlan::steps_per_epoch() const {
  return std::max<std::int64_t>(1, (samples / batch) + (samples % batch >= least ? 1 : 0));
}

std::int64_t BatchPlan::epoch_of(std::int64_t step) const { return ((step - 1) / steps_per_epoch()) + 1; }

std::vector<Sample> BatchPlan::samples_of(std::int64_t step) const {
  const std::int64_t epoch = epoch_of(step);
  const std::int64_t within = (step - 1) % steps_per_epoch();
  const std::int64_t first = within * batch;
  const std::int64_t end = within + 1 == steps_per_epoch() ? samples : first + batch;
  const Permutation order{samples, derive_seed(seed, SeedUse::kOrder, epoch)};
  const std::uint64_t augmentation = derive_seed(seed, SeedUse::kAugmentation, epoch);

  std::vector<Sample> chosen;
  chosen.reserve(end - first);
  for (std::int64_t position = first; position < end; ++position) {
    const std::int64_t index = order[position];
    chosen.push_back({index, derive_seed(augmentation, index)});
  }
  return chosen;
}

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
