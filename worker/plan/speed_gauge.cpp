#include "worker/plan/speed_gauge.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/median.h"

namespace lockstep {

Effort Effort::of(double cost, double computing, double loading, double loader_threads) {
  return {cost, std::max(computing, loading / std::max(loader_threads, 1.0))};
}

bool SpeedGauge::observe(std::span<const Effort> efforts) {
  for (std::size_t rank = 0; rank < efforts.size(); ++rank) {
    if (efforts[rank].rate() > 0) window_[rank].push_back(efforts[rank].rate());
  }
  if (++steps_ % kWindowSteps != 0) return false;
  for (std::size_t rank = 0; rank < rates_.size(); ++rank) {
    if (!window_[rank].empty()) rates_[rank] = median(std::exchange(window_[rank], {}));
  }
  return true;
}

double usual_rate(std::span<const double> rates) {
  std::vector<double> known;
  std::ranges::copy_if(rates, std::back_inserter(known), [](double rate) { return rate > 0; });
  return median(std::move(known));
}

std::vector<double> relative_speeds(std::span<const double> rates) {
  const double usual = usual_rate(rates);
  std::vector<double> speeds;
  for (const double rate : rates) speeds.push_back(rate > 0 ? rate / usual : 1);
  return speeds;
}

}  // namespace lockstep
