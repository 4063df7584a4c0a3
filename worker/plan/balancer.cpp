#include "worker/plan/balancer.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/median.h"

namespace lockstep {
namespace {

constexpr double kMinGain = 0.08;         // As a fraction of a step.
constexpr double kMinGainSeconds = 2e-3;  // Shorter gaps are noise from the system's scheduler.
constexpr double kSameSpeed = 1.1;        // Ranks within this factor of the usual speed get a full share.

constexpr std::int64_t kStepsToLast = 10;
// Without a fixed micro-batch, the first move changes what BatchNorm and dropout compute, so it needs more evidence.
constexpr std::int64_t kStepsToChangeResults = 20;
constexpr double kSecondsToChangeResults = 3;

constexpr std::int64_t kStepsToFirstTrial = 15;
constexpr double kTrialsShareOfTime = 0.01;  // Trials get rarer until they cost this much.

double distance_from_usual(double speed) { return std::abs(std::log(speed)); }

std::vector<double> shares_for(std::vector<double> speeds) {
  std::ranges::replace_if(speeds, [](double speed) { return distance_from_usual(speed) < std::log(kSameSpeed); }, 1.0);
  return speeds;
}

double longest(std::span<const double> loads, std::span<const double> speeds) {
  double most = 0;
  for (std::size_t rank = 0; rank < loads.size(); ++rank) most = std::max(most, loads[rank] / speeds[rank]);
  return most;
}

}  // namespace

Balancer::Balancer(Planner& planner, bool enabled)
    : planner_(planner),
      enabled_(enabled),
      gauge_(static_cast<int>(planner.rule().ranks.size())),
      speeds_(planner.rule().ranks.size(), 1.0),
      shares_(speeds_),
      first_shares_(speeds_) {}

bool Balancer::observe(std::int64_t step, std::span<const Effort> efforts, double step_seconds) {
  step_seconds_.push_back(step_seconds);
  const bool window_ended = gauge_.observe(efforts);
  if (window_ended) speeds_ = relative_speeds(gauge_.rates());
  const double usual_seconds = window_ended ? median(std::exchange(step_seconds_, {})) : 0;
  if (step == trial_step_ && !shares_are_equal()) {
    const bool changed = judge_trial(efforts);
    const double cost_in_steps =
        (longest(planner_.loads(std::vector(shares_.size(), 1.0)), speeds_) / longest(loads_, speeds_)) - 1;
    const auto rare_enough = static_cast<std::int64_t>(cost_in_steps / kTrialsShareOfTime);
    plan_trial(step, std::min(2 * steps_between_trials_, std::max(rare_enough, kStepsToFirstTrial)));
    return changed;
  }
  return enabled_ && window_ended && judge_window(step, usual_seconds);
}

// A proposal is judged on later windows than the one that it came from. Among many noisy ranks some always look slow
// in a window, but not the same ones.
bool Balancer::judge_window(std::int64_t step, double step_seconds) {
  if (proposal_ && !would_pay(proposal_->loads, step_seconds)) proposal_.reset();
  if (!proposal_) {
    const std::vector<double> shares = shares_for(speeds_);
    if (shares == shares_) return false;
    if (loads_.empty()) loads_ = planner_.loads(shares_);
    std::vector<double> loads = planner_.loads(shares);
    if (!would_pay(loads, step_seconds)) return false;
    proposal_ = {.loads = std::move(loads), .speeds = std::vector<std::vector<double>>(shares.size())};
  }
  for (std::size_t rank = 0; rank < speeds_.size(); ++rank) proposal_->speeds[rank].push_back(speeds_[rank]);
  proposal_->steps += SpeedGauge::kWindowSteps;
  proposal_->seconds += SpeedGauge::kWindowSteps * step_seconds;
  if (!has_lasted(*proposal_)) return false;

  std::vector<double> speeds;
  for (const std::vector<double>& seen : proposal_->speeds) speeds.push_back(median(seen));
  const std::vector<double> before = shares_;
  adopt(shares_for(std::move(speeds)));
  bool newly_unequal = false;
  for (std::size_t rank = 0; rank < shares_.size(); ++rank) {
    if (before[rank] != 1) continue;
    first_shares_[rank] = shares_[rank];
    newly_unequal = newly_unequal || shares_[rank] != 1;
  }
  if (newly_unequal && (trial_step_ <= step || trial_step_ > step + kStepsToFirstTrial)) {
    plan_trial(step, kStepsToFirstTrial);
  }
  return shares_ != before;
}

// A rank that is half way back to the usual speed gets a full share. If it is still slow, later windows show that.
bool Balancer::judge_trial(std::span<const Effort> efforts) {
  std::vector<double> rates;
  for (const Effort& effort : efforts) rates.push_back(effort.rate());
  const std::vector<double> speeds = relative_speeds(rates);
  std::vector<double> shares = shares_;
  for (std::size_t rank = 0; rank < shares.size(); ++rank) {
    const double way_left = std::log(speeds[rank]) / std::log(first_shares_[rank]);
    if (shares[rank] == 1 || way_left > 0.5) continue;
    shares[rank] = speeds_[rank] = 1;
    gauge_.forget(static_cast<int>(rank));
  }
  if (shares == shares_) return false;
  adopt(std::move(shares));
  return true;
}

bool Balancer::would_pay(std::span<const double> loads, double step_seconds) const {
  const double gain = (longest(loads_, speeds_) - longest(loads, speeds_)) / usual_rate(gauge_.rates());
  return gain > std::max(kMinGain * step_seconds, kMinGainSeconds);
}

bool Balancer::has_lasted(const Proposal& proposal) const {
  if (planner_.rule().fixed_size > 0 || !shares_are_equal()) return proposal.steps >= kStepsToLast;
  return proposal.steps >= kStepsToChangeResults && proposal.seconds >= kSecondsToChangeResults;
}

bool Balancer::shares_are_equal() const {
  return std::ranges::all_of(shares_, [](double share) { return share == 1; });
}

void Balancer::adopt(std::vector<double> shares) {
  proposal_.reset();
  shares_ = std::move(shares);
  loads_ = planner_.loads(shares_);
  planner_.set_rule(planner_.rule().with_speeds(shares_));
}

void Balancer::plan_trial(std::int64_t step, std::int64_t steps_ahead) {
  steps_between_trials_ = steps_ahead;
  trial_step_ = step + steps_ahead;
  planner_.share_equally_in(trial_step_);
}

}  // namespace lockstep
