#include "worker/plan/batch_plan.h"

#include <algorithm>
#include <cmath>

#include "base/random.h"
#include "worker/plan/permutation.h"

namespace lockstep {

namespace {

// Draw k falls in the k-th of equal slices of the total weight, so each sample comes almost exactly as often as its
// weight says in every epoch, not only on average.
std::int64_t drawn_sample(std::span<const double> cumulative, std::int64_t draw, std::uint64_t seed) {
  const double within = Random{derive_seed(seed, draw)}.unit();
  const double point =
      (static_cast<double>(draw) + within) / static_cast<double>(cumulative.size()) * cumulative.back();
  const auto last = std::ranges::lower_bound(cumulative, cumulative.back());  // Those after it have no weight.
  return std::upper_bound(cumulative.begin(), last, point) - cumulative.begin();
}

}  // namespace

std::int64_t BatchPlan::steps_per_epoch() const {
  return std::max<std::int64_t>(1, (samples / batch) + (samples % batch >= least && !drop_last ? 1 : 0));
}

std::int64_t BatchPlan::epoch_of(std::int64_t step) const { return ((step - 1) / steps_per_epoch()) + 1; }

std::vector<Sample> BatchPlan::samples_of(std::int64_t step) const {
  const std::int64_t epoch = epoch_of(step);
  const std::int64_t within = (step - 1) % steps_per_epoch();
  const std::int64_t first = within * batch;
  const std::int64_t end = within + 1 == steps_per_epoch() && !drop_last ? samples : first + batch;
  const Permutation order{samples, derive_seed(seed, SeedUse::kOrder, epoch)};
  const std::uint64_t augmentation = derive_seed(seed, SeedUse::kAugmentation, epoch);

  const std::uint64_t draws = derive_seed(seed, SeedUse::kDraw, epoch);
  std::vector<Sample> chosen;
  chosen.reserve(end - first);
  for (std::int64_t position = first; position < end; ++position) {
    const std::int64_t draw = shuffle ? order[position] : position;
    const std::int64_t index = cumulative_weights.empty() ? draw : drawn_sample(cumulative_weights, draw, draws);
    chosen.push_back({index, derive_seed(augmentation, draw)});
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
