#include "kernels/step_scalars.h"

#include <cmath>
#include <limits>

namespace lockstep {

AverageSchedule::AverageSchedule(double decay)
    : decay_(decay),
      ramp_end_(decay < 1 ? static_cast<std::int64_t>(kRampOffset * decay / (1 - decay))
                          : std::numeric_limits<std::int64_t>::max()) {}

float share_of_last_update(Averaging averaging) {
  return averaging.updates > 0 ? AverageSchedule{averaging.decay}.share(averaging.updates - 1, averaging.updates) : 0;
}

StepScalars::StepScalars(const UpdateRule& rule)
    : optimizer(rule.optimizer),
      gradient_scale(static_cast<float>(rule.gradient_scale)),
      step_size(static_cast<float>(rule.learning_rate)),
      weight_decay(static_cast<float>(rule.weight_decay)),
      momentum(static_cast<float>(rule.momentum)),
      beta2(static_cast<float>(rule.beta2)),
      one_minus_beta2(static_cast<float>(1 - rule.beta2)),
      epsilon(static_cast<float>(rule.epsilon)),
      average_share(share_of_last_update(rule.averaging)) {
  if (optimizer != Optimizer::kAdamW) return;
  step_size = static_cast<float>(rule.learning_rate / (1 - power_by_squaring(rule.momentum, rule.step)));
  weight_decay = static_cast<float>(1 - rule.learning_rate * rule.weight_decay);
  momentum = static_cast<float>(1 - rule.momentum);
  second_moment_correction = static_cast<float>(1 / std::sqrt(1 - power_by_squaring(rule.beta2, rule.step)));
}

FixedPointScalars::FixedPointScalars(int exponent, int magnitude_bits)
    : scale(std::ldexp(1.0, exponent)), limit(std::ldexp(1.0, magnitude_bits)) {}

}  // namespace lockstep
