#include "worker/status/diagnosis.h"

#include <algorithm>

#include "base/median.h"

namespace lockstep::status {
namespace {

constexpr double kMinBottleneckShare = 0.2;  // The job is compute-bound if no other cause takes this much of a step.
constexpr double kSlowSpeed = 0.75;
constexpr double kLowUtilisation = 0.6;

template <class Figure>
int rank_with_max(const Window& window, const Figure& figure) {
  return static_cast<int>(std::ranges::max_element(window.ranks, {}, figure) - window.ranks.begin());
}

Window without(Window window, int rank) {
  window.ranks.erase(window.ranks.begin() + rank);
  return window;
}

double seconds_in(const RankStep& rank, Phase phase) {
  return phase == Phase::kForward ? rank.compute() : rank.seconds[phase];
}

// Takes the lower median, so that one slow disk among two ranks does not make the whole job input-bound.
Diagnosis lost_to_input(const Window& window) {
  std::vector<double> negated;
  for (const RankStep& rank : window.ranks) {
    if (rank.samples > 0) negated.push_back(-rank.seconds[Phase::kInput]);
  }
  return {Cause::kInput, -median(negated) / window.step_seconds()};
}

Diagnosis lost_to_waiting(const Window& window) {
  if (std::ranges::count(window.ranks, 0.0, &RankStep::samples) > 0) {
    const double idle = window.mean([](const RankStep& rank) { return rank.samples == 0 ? 1.0 : 0.0; });
    if (idle >= window.share(Phase::kWaiting) / 2) return {Cause::kIdleRanks, idle};
  }
  const int last = rank_with_max(window, &RankStep::busy);
  const RankStep& slowest = window.ranks[last];
  const Window others = without(window, last);
  const double waiting = others.share(Phase::kWaiting);
  const double lead = (slowest.busy() - others.mean(&RankStep::busy)) / others.step_seconds();
  if (lead < waiting / 2) return {Cause::kUnevenSteps, window.share(Phase::kWaiting)};

  const auto excess = [&](Phase phase) {
    return seconds_in(slowest, phase) - others.mean([&](const RankStep& rank) { return seconds_in(rank, phase); });
  };
  const Phase phase =
      std::ranges::max({Phase::kForward, Phase::kInput, Phase::kUpdate, Phase::kSaving, Phase::kOther}, {}, excess);
  // When all loaders are slow, only the last rank seems to wait for input: the others load while they wait for it.
  if (phase == Phase::kInput && others.mean(&RankStep::loading) > kSlowSpeed * slowest.loading) {
    return {Cause::kInput, slowest.seconds[Phase::kInput] / window.step_seconds()};
  }
  return {Cause::kSlowRank, waiting, last, phase};
}

// NVML counts a collective's kernel as work, so this may miss a launch-bound job but will not invent one.
Diagnosis compute_or_launch(const Window& window) {
  const double computing = window.mean(&RankStep::compute) / window.step_seconds();
  const double working = computing + window.share(Phase::kUpdate);
  const double utilisation = window.mean([](const RankStep& rank) { return rank.utilisation.value_or(1); });
  if (utilisation < kLowUtilisation * working) return {Cause::kLaunch, working - utilisation};
  return {Cause::kCompute, working};
}

}  // namespace

std::string_view Diagnosis::bound() const {
  if (cause == Cause::kCompute) return "compute";
  if (cause == Cause::kLaunch) return "launch";
  if (cause == Cause::kCommunication) return "communication";
  return cause == Cause::kInput || (rank && slow_in == Phase::kInput) ? "input" : "straggler";
}

std::optional<Diagnosis> find_rebalanced_rank(const Window& window) {
  if (window.ranks.size() < 2) return std::nullopt;
  const auto speed = [](const RankStep& rank) { return rank.latest.speed; };
  const int rank = rank_with_max(window, [&](const RankStep& one) { return -speed(one); });
  const RankStep& slowest = window.ranks[rank];
  const double usual = without(window, rank).mean(speed);
  if (speed(slowest) >= kSlowSpeed * usual) return std::nullopt;
  return Diagnosis{Cause::kRebalancedRank, 1 - (window.mean(speed) / usual), rank,
                   slowest.seconds[Phase::kInput] > slowest.compute() ? Phase::kInput : Phase::kForward};
}

Diagnosis diagnose(const Window& window) {
  std::vector<Diagnosis> losses{lost_to_input(window)};
  if (window.ranks.size() > 1) {
    losses.push_back({Cause::kCommunication, window.share(Phase::kCommunication)});
    losses.push_back(lost_to_waiting(window));
    if (const auto rebalanced = find_rebalanced_rank(window)) losses.push_back(*rebalanced);
  }
  const Diagnosis work = compute_or_launch(window);
  if (work.cause == Cause::kLaunch) losses.push_back(work);
  const Diagnosis worst = std::ranges::max(losses, {}, &Diagnosis::share);
  return worst.share >= kMinBottleneckShare ? worst : work;
}

}  // namespace lockstep::status
