// What an update computes once rather than for each element. It uses only operations that IEEE 754 defines to the bit
// (so no pow()), since all hosts and GPUs must arrive at the same numbers.
#pragma once

#include <cstdint>

#include "kernels/update.h"

namespace lockstep {

// For a base in [0, 1]. A result too small to matter is zero.
constexpr double power_by_squaring(double base, std::int64_t exponent) {
  double result = 1;
  for (; exponent > 0; exponent >>= 1) {
    if (base < 0x1p-200) return 0;
    result *= (exponent & 1) != 0 ? base : 1.0;
    base *= base;
  }
  return result;
}

class AverageSchedule {
 public:
  explicit AverageSchedule(double decay);

  // The weight that the average gives to the parameters over updates `after` + 1 to `through`, if they do not change.
  [[nodiscard]] constexpr float share(std::int64_t after, std::int64_t through) const {
    if (through <= after) return 0;
    const std::int64_t bend = ramp_end_ < after ? after : ramp_end_ < through ? ramp_end_ : through;
    return static_cast<float>(1 - kept_on_ramp(after, bend) * power_by_squaring(decay_, through - bend));
  }

 private:
  static constexpr int kRampOffset = 9;

  // The product of t / (t + 9) telescopes to nine factors above and nine below.
  static constexpr double kept_on_ramp(std::int64_t after, std::int64_t through) {
    if (through == after) return 1;
    double above = 1;
    double below = 1;
    for (int k = 1; k <= kRampOffset; ++k) {
      above *= static_cast<double>(after + k);
      below *= static_cast<double>(through + k);
    }
    return above / below;
  }

  double decay_;
  std::int64_t ramp_end_;  // The last update that keeps t / (t + 9) rather than the decay.
};

float share_of_last_update(Averaging averaging);

struct StepScalars {
  explicit StepScalars(const UpdateRule& rule);

  Optimizer optimizer;
  float gradient_scale;
  float step_size;
  float weight_decay;  // For AdamW, the factor on the weights.
  float momentum;      // For AdamW, 1 - beta 1.
  float beta2;
  float one_minus_beta2;
  float second_moment_correction = 1;  // A factor on its square root.
  float epsilon;
  float average_share;
};

// The factors of a FixedPoint, as doubles, in which the conversion is exact.
struct FixedPointScalars {
  FixedPointScalars(int exponent, int magnitude_bits);

  double scale;
  double limit;
};

}  // namespace lockstep
