#pragma once

#include <optional>
#include <span>
#include <vector>

namespace lockstep {

struct Effort {  // How much work a rank did in one step, and how long that took.
  double cost = 0;
  double seconds = 0;
};

// Measures each rank's speed, and says when a gap has lasted long enough to rebalance the work. All ranks give it the
// same figures, so all get the same answer in the same step.
class SpeedGauge {
 public:
  explicit SpeedGauge(int ranks);

  // Takes one step's figures, by rank. If it is time to rebalance, returns new speeds, the fastest being 1.
  std::optional<std::vector<double>> observe(std::span<const Effort> efforts);

 private:
  [[nodiscard]] bool would_gain(std::span<const double> rates) const;

  std::vector<double> speeds_;
  std::vector<std::vector<double>> rates_;  // By rank: cost per second, in this window's steps that gave it work.
  std::vector<double> slowest_seconds_;     // By step of this window.
  int windows_with_a_gap_ = 0;
};

}  // namespace lockstep
