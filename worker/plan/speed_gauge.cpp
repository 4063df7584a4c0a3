#include "worker/plan/speed_gauge.h"

#include <algorithm>

#include "base/median.h"

namespace lockstep {
namespace {

constexpr std::size_t kWindowSteps = 5;
constexpr int kWindowsToPersist = 2;
// As a fraction of a step. Rebalancing changes what BatchNorm and dropout compute, so noise must not trigger it.
constexpr double kMinGain = 0.08;
constexpr double kMinGainSeconds = 2e-3;  // Shorter gaps are noise from the system's scheduler.

}  // namespace

SpeedGauge::SpeedGauge(int ranks) : speeds_(ranks, 1.0), rates_(ranks) {}

bool SpeedGauge::would_gain(std::span<const double> rates) const {
  double assumed_total = 0;
  double measured_total = 0;
  double worst = 0;
  for (std::size_t rank = 0; rank < rates.size(); ++rank) {
    if (rates[rank] == 0) continue;
    assumed_total += speeds_[rank];
    measured_total += rates[rank];
    worst = std::max(worst, speeds_[rank] / rates[rank]);
  }
  if (worst == 0) return false;
  const double gain = 1 - (assumed_total / (measured_total * worst));
  return gain > kMinGain && gain * median(slowest_seconds_) > kMinGainSeconds;
}

std::optional<std::vector<double>> SpeedGauge::observe(std::span<const Effort> efforts) {
  for (std::size_t rank = 0; rank < efforts.size(); ++rank) {
    if (efforts[rank].cost > 0 && efforts[rank].seconds > 0) {
      rates_[rank].push_back(efforts[rank].cost / efforts[rank].seconds);
    }
  }
  slowest_seconds_.push_back(std::ranges::max(efforts, {}, &Effort::seconds).seconds);
  if (slowest_seconds_.size() < kWindowSteps) return std::nullopt;

  std::vector<double> rates;
  for (std::vector<double>& seen : rates_) {
    rates.push_back(median(seen));
    seen.clear();
  }
  windows_with_a_gap_ = would_gain(rates) ? windows_with_a_gap_ + 1 : 0;
  slowest_seconds_.clear();
  if (windows_with_a_gap_ < kWindowsToPersist) return std::nullopt;

  windows_with_a_gap_ = 0;
  const double fastest = std::ranges::max(rates);
  for (std::size_t rank = 0; rank < rates.size(); ++rank) {
    // A rank that had no work cannot be measured, so raise its speed until it gets work again.
    speeds_[rank] = rates[rank] > 0 ? rates[rank] / fastest : std::min(1.0, 2 * speeds_[rank]);
  }
  return speeds_;
}

}  // namespace lockstep
