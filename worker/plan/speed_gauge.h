// Measures each rank's speed. The balancer and the verdict both use this figure.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace lockstep {

struct Effort {  // How much work a rank did in one step, and how long that took.
  double cost = 0;
  double seconds = 0;

  [[nodiscard]] double rate() const { return seconds > 0 ? cost / seconds : 0; }

  // Loaders run beside the model, so the slower of the two sets a rank's pace. The time that it waits for input says
  // nothing: when all loaders are slow, only the last rank waits for them, and the others wait for that rank.
  static Effort of(double cost, double computing, double loading, double loader_threads);
};

// All ranks give it the same figures, so all hold the same speeds.
class SpeedGauge {
 public:
  static constexpr int kWindowSteps = 5;

  explicit SpeedGauge(int ranks) : window_(ranks), rates_(ranks) {}

  // Takes one step's figures, by rank. Returns whether they end a window, and so update the speeds.
  bool observe(std::span<const Effort> efforts);
  void forget(int rank) { rates_[rank] = 0; }

  // Cost per second, by rank: the median over the last window in which it worked. Zero if it never has.
  [[nodiscard]] const std::vector<double>& rates() const { return rates_; }

 private:
  std::vector<std::vector<double>> window_;  // By rank.
  std::int64_t steps_ = 0;
  std::vector<double> rates_;
};

double usual_rate(std::span<const double> rates);  // The median of those that are known.
// Each rate over the usual one. A rank whose rate is not known counts as usual.
std::vector<double> relative_speeds(std::span<const double> rates);

}  // namespace lockstep
