#pragma once

#include <optional>
#include <span>
#include <vector>

namespace lockstep {

struct Effort {
  double cost = 0;
  double seconds = 0;
};

// Watches how fast each rank works, and says when a gap has lasted long enough to be worth a new deal. All ranks feed
// it the same figures, so all get the same answer in the same step.
class SpeedGauge {
 public:
  explicit SpeedGauge(int ranks);

  // One step's effort, by rank. Returns new speeds, the fastest being 1.
  std::optional<std::vector<double>> observe(std::span<const Effort> efforts);

 private:
  [[nodiscard]] bool would_gain(std::span<const double> rates) const;

  std::vector<double> speeds_;
  std::vector<std::vector<double>> rates_;  // By rank: cost per second, in this window's steps that gave it work.
  std::vector<double> slowest_seconds_;     // By step of this window.
  int windows_with_a_gap_ = 0;
};

}  // namespace lockstep
