#include "worker/status/diagnosis.h"

#include <algorithm>

#include "base/median.h"

namespace lockstep::status {
namespace {

constexpr double kMinBottleneckShare = 0.2;  // The job is compute-bound if no other cause takes this much of a step.
constexpr double kSlowSpeed = 0.75;
constexpr double kGivenLess = 0.9;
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

// When all loaders are slow, only the last rank waits for input. The others load while they wait for that rank.
double seconds_lost_to_input(const RankStep& rank) {
  const double waited = rank.seconds[Phase::kInput];
  const double stalled = waited + rank.seconds[Phase::kWaiting];
  return std::clamp(rank.loading - (rank.seconds.total() - stalled), waited, stalled);
}

// Takes the lower median, so that one slow disk among two ranks does not make the whole job input-bound.
Diagnosis lost_to_input(const Window& window) {
  std::vector<double> negated;
  for (const RankStep& rank : window.ranks) {
    if (rank.samples > 0) negated.push_back(-seconds_lost_to_input(rank));
  }
  return {Cause::kInput, -median(negated) / window.step_seconds()};
}

Diagnosis lost_to_waiting(const Window& window, const std::optional<Diagnosis>& rebalanced) {
  const int last = rank_with_max(window, &RankStep::busy);
  const RankStep& slowest = window.ranks[last];
  const Window others = without(window, last);
  const double waiting = others.share(Phase::kWaiting);
  const double lead = (slowest.busy() - others.mean(&RankStep::busy)) / others.step_seconds();
  const auto excess = [&](Phase phase) {
    return seconds_in(slowest, phase) - others.mean([&](const RankStep& rank) { return seconds_in(rank, phase); });
  };
  const Phase phase =
      std::ranges::max({Phase::kForward, Phase::kInput, Phase::kUpdate, Phase::kSaving, Phase::kOther}, {}, excess);
  const bool is_itself_slow = (phase != Phase::kForward && phase != Phase::kInput) || slowest.speed < kSlowSpeed;

  // The last rank may be late only because it does a slow rank's work.
  if (rebalanced && !is_itself_slow) {
    return {Cause::kRebalancedRank, window.share(Phase::kWaiting), rebalanced->rank, rebalanced->slow_in};
  }
  const double idle = window.mean([](const RankStep& rank) { return rank.samples == 0 ? 1.0 : 0.0; });
  if (idle > 0 && idle >= window.share(Phase::kWaiting) / 2 && !is_itself_slow) return {Cause::kIdleRanks, idle};
  if (phase == Phase::kInput && others.mean(&RankStep::loading) > kSlowSpeed * slowest.loading) {
    return {Cause::kInput, waiting};
  }
  if (lead < waiting / 2) return {Cause::kUnevenSteps, window.share(Phase::kWaiting)};
  return {Cause::kSlowRank, waiting, last, phase};
}

// For a rank with less work than the others. If it had none in the window, its whole history has to tell.
bool loads_slowly(const RankStep& rank, const Window& others) {
  if (rank.samples == 0) {
    const RankFigures& all = rank.latest;
    return all.loading_seconds / all.loader_threads > all.seconds[Phase::kForward] + all.seconds[Phase::kBackward];
  }
  const double excess = rank.loading - (others.mean(&RankStep::loading) / kSlowSpeed);
  return rank.loading > rank.compute() || excess > std::max(0.0, rank.compute() - others.mean(&RankStep::compute));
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
  const int rank = rank_with_max(window, [](const RankStep& one) { return -one.speed; });
  const RankStep& slowest = window.ranks[rank];
  const Window others = without(window, rank);
  const double speed = slowest.speed / others.mean(&RankStep::speed);
  // Speed says little where the work that it measures is a small part of the step.
  const auto work = [](const RankStep& one) { return std::max(one.compute(), one.loading); };
  const double working = std::min(1.0, work(window.ranks[rank_with_max(window, work)]) / window.step_seconds());
  const bool given_less = slowest.samples < kGivenLess * others.mean(&RankStep::samples);
  if (speed >= kSlowSpeed || working < kMinBottleneckShare || !given_less) return std::nullopt;
  return Diagnosis{Cause::kRebalancedRank, working * (1 - speed) / static_cast<double>(window.ranks.size()), rank,
                   loads_slowly(slowest, others) ? Phase::kInput : Phase::kForward};
}

Diagnosis diagnose(const Window& window) {
  std::vector<Diagnosis> losses{lost_to_input(window)};
  if (window.ranks.size() > 1) {
    losses.push_back({Cause::kCommunication, window.share(Phase::kCommunication)});
    const std::optional<Diagnosis> rebalanced = find_rebalanced_rank(window);
    losses.push_back(lost_to_waiting(window, rebalanced));
    if (rebalanced) losses.push_back(*rebalanced);
  }
  const Diagnosis work = compute_or_launch(window);
  if (work.cause == Cause::kLaunch) losses.push_back(work);
  const Diagnosis worst = std::ranges::max(losses, {}, &Diagnosis::share);
  return worst.share >= kMinBottleneckShare ? worst : work;
}

}  // namespace lockstep::status
