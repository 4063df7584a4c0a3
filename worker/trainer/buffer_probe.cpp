#include "worker/trainer/buffer_probe.h"

#include <c10/util/ScopeExit.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace lockstep {
namespace {

using Samples = std::vector<Sample>;
using Changes = std::vector<NamedTensor>;  // By buffer.

constexpr std::size_t kMostProbedMicroBatches = 8;
constexpr std::int64_t kMostProbedSamples = 8;
constexpr double kRoundingError = 1e-3;

// Runs these forward passes in turn, and returns their combined change to each buffer.
Changes changes_by(Replica& replica, const std::vector<Samples>& passes, std::uint64_t seed = 1) {
  const auto undo = c10::make_scope_exit([&] { replica.model.running_stats().restore(); });
  for (const Samples& samples : passes) {
    const Batch batch = replica.compute.upload(replica.task.train_data().load(samples));
    replica.compute.seed(seed);
    try {
      const Autocast autocast{replica.compute.device().type(), replica.settings.precision};
      replica.interfaces.sample_loss->loss(batch);
    } catch (const std::exception&) {
      replica.watch.revert_writes();
      throw;
    }
    replica.watch.revert_writes();
  }
  return replica.model.running_stats().unproven_changes();
}

Samples concatenated(Samples first, const Samples& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

double norm_of(const at::Tensor& change) { return change.norm().item<double>(); }
double distance(const at::Tensor& one, const at::Tensor& other) { return norm_of(one.sub(other)); }
double nonzeros_in(const at::Tensor& change) { return change.count_nonzero().item<double>(); }

// Names a buffer that keeps a maximum or minimum: in either order of passes, it ends at one pass's own result.
std::string find_extreme(Replica& replica, std::vector<Samples> passes) {
  Changes least = changes_by(replica, {passes.front()});
  Changes most = least;
  for (const Samples& samples : std::span{passes}.subspan(1)) {
    for (std::size_t at = 0; const NamedTensor& alone : changes_by(replica, {samples})) {
      least[at].tensor = least[at].tensor.minimum(alone.tensor);
      most[at].tensor = most[at].tensor.maximum(alone.tensor);
      ++at;
    }
  }
  const Changes forwards = changes_by(replica, passes);
  std::ranges::reverse(passes);
  const Changes backwards = changes_by(replica, passes);
  for (std::size_t at = 0; at < most.size(); ++at) {
    const double close = 1e-6 * distance(least[at].tensor, most[at].tensor);
    for (const at::Tensor& extreme : {least[at].tensor, most[at].tensor}) {
      if (std::max(distance(forwards[at].tensor, extreme), distance(backwards[at].tensor, extreme)) < close)
        return most[at].name;
    }
  }
  return "";
}

// Names a buffer that keeps a total or a queue. A mean differs from those in two ways: for two sets of samples it is
// the mean of their means, and it does not change if each sample comes twice.
std::string find_growing(Replica& replica, const Samples& first, const Samples& second) {
  constexpr double kManyElements = 16;  // Fewer could pass for a queue by chance.
  const Changes of_first = changes_by(replica, {first});
  const Changes reseeded = changes_by(replica, {first}, /*seed=*/2);
  const Changes of_second = changes_by(replica, {second});
  const Changes of_both = changes_by(replica, {concatenated(first, second)});
  const Changes of_first_twice = changes_by(replica, {concatenated(first, first)});
  for (std::size_t at = 0; at < of_first.size(); ++at) {
    const at::Tensor& one = of_first[at].tensor;
    const at::Tensor& other = of_second[at].tensor;
    const at::Tensor& both = of_both[at].tensor;
    const at::Tensor& twice = of_first_twice[at].tensor;
    const double size = norm_of(both);
    if (distance(both, one.add(other).div(2)) <= size / 10) continue;

    const double noise = 3 * distance(one, reseeded[at].tensor);  // From dropout.
    const bool adds_up = distance(both, one.add(other)) <= std::min((kRoundingError * size) + noise, size / 4);
    const bool spreads = nonzeros_in(both) >= 1.5 * std::max({nonzeros_in(one), nonzeros_in(other), 2.0});
    const bool shifts = nonzeros_in(one) >= kManyElements &&
                        distance(one, twice) > noise + (std::max(norm_of(one), distance(one, other)) / 2);
    if (adds_up || spreads || shifts) return of_first[at].name;
  }
  return "";
}

void refuse_buffer(const std::string& name) {
  if (name.empty()) return;
  throw InputError{
      text("forward keeps a queue, a total or an extreme in the buffer ", in_quotes(name),
           ", but what micro-batches do to a buffer is averaged. Register it with persistent=False, and each worker "
           "keeps its own; or change it in a callback. If an average is right for it, name it in `averaged_buffers`.")};
}

}  // namespace

void require_averageable_buffers(Replica& replica, const StepWork& work, Log& log) {
  std::vector<Samples> passes;
  Samples all;
  for (const MicroBatch& each : work.micro_batches) {
    if (passes.size() < kMostProbedMicroBatches) all = concatenated(std::move(all), passes.emplace_back(each.samples));
  }
  // BatchNorm needs at least two samples to have a variance.
  const std::int64_t half = std::clamp<std::int64_t>(std::ssize(passes.front()) / 2, 2, kMostProbedSamples);
  const std::int64_t count = std::min(half, std::ssize(all) / 2);
  refuse_buffer(find_extreme(replica, passes));
  std::string growing;
  try {
    growing = find_growing(replica, {all.begin(), all.begin() + count}, {all.end() - count, all.end()});
  } catch (const std::exception&) {
    log.warn(
        text("what micro-batches do to buffers is averaged, which is wrong for a queue or a total. That could not be ",
             "tried, as the model takes no batch of ", count, " or ", 2 * count,
             " samples. If the buffers hold running ", "means, name them in `averaged_buffers`."));
  }
  refuse_buffer(growing);
}

}  // namespace lockstep
