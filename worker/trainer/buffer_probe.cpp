#include "worker/trainer/buffer_probe.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace lockstep {
namespace {

constexpr std::int64_t kMostProbedSamples = 8;

std::vector<NamedTensor> changes_by(Replica& replica, std::initializer_list<std::span<const Sample>> parts,
                                    std::uint64_t seed) {
  std::vector<Sample> samples;
  for (const std::span<const Sample> part : parts) samples.insert(samples.end(), part.begin(), part.end());
  const Batch batch = replica.compute.upload(replica.task.train_data().load(samples));
  replica.compute.seed(seed);
  {
    const Autocast autocast{replica.compute.device().type(), replica.settings.precision};
    dynamic_cast<SampleLoss&>(replica.task).loss(batch);
  }
  replica.watch.take_back();
  std::vector<NamedTensor> changes = replica.model.statistics().unproven_changes();
  replica.model.statistics().restore();
  return changes;
}

double distance(const at::Tensor& one, const at::Tensor& other) { return one.sub(other).norm().item<double>(); }

}  // namespace

void require_buffers_to_bear_averaging(Replica& replica, const StepWork& work) {
  std::vector<Sample> samples;
  for (const MicroBatch& each : work.micro_batches)
    samples.insert(samples.end(), each.samples.begin(), each.samples.end());
  const std::int64_t half =
      std::min({work.micro_batches.front().size(), std::ssize(samples), 2 * kMostProbedSamples}) / 2;
  const auto count = static_cast<std::size_t>(std::max(half, replica.task.least_micro_batch()));
  const auto first = std::span{samples}.first(count);
  const auto second = std::span{samples}.last(count);

  const auto once = changes_by(replica, {first}, 1);
  const auto reseeded = changes_by(replica, {first}, 2);
  const auto twice = changes_by(replica, {first, first}, 1);
  const auto other = changes_by(replica, {second}, 1);
  const auto both = changes_by(replica, {first, second}, 1);
  for (std::size_t at = 0; at < once.size(); ++at) {
    const at::Tensor& change = once[at].tensor;
    // A mean is the same if each sample comes twice, give or take dropout. A total doubles, and so does a queue's
    // intake.
    const double allowed = (change.norm().item<double>() / 2) + (3 * distance(change, reseeded[at].tensor));
    const double gap = distance(change, other[at].tensor);
    const double rounding = 1e-3 * std::max(gap, other[at].tensor.norm().item<double>());
    const bool grows = distance(change, twice[at].tensor) > allowed + rounding;
    const bool is_extreme =
        gap > 10 * rounding && std::min(distance(both[at].tensor, change.maximum(other[at].tensor)),
                                        distance(both[at].tensor, change.minimum(other[at].tensor))) < 1e-4 * gap;
    if (!grows && !is_extreme) continue;
    throw InputError{text("forward keeps ", grows ? "a queue or a total" : "a maximum or a minimum", " in the buffer ",
                          in_quotes(once[at].name), ", but what micro-batches do to a buffer is averaged. Register it ",
                          "with persistent=False, and each worker keeps its own; or change it in a callback. If an ",
                          "average is right for it, name it in `averaged_buffers`.")};
  }
}

}  // namespace lockstep
