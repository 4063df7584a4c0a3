#pragma once

#include <cmath>

#include "worker/settings/settings.h"
#include "worker/trainer/counters.h"

namespace lockstep {

// fp16 flushes small gradients to zero unless the loss is scaled up. The scale is a power of two, so it rounds nothing.
class LossScale {
 public:
  LossScale(Precision precision, Counters& counters) : in_use_(precision == Precision::kFp16), counters_(counters) {}

  // The loss is a sum, not a mean, so this starts lower than other trainers' 2^16.
  static std::int64_t first_exponent(Precision precision) { return precision == Precision::kFp16 ? 10 : 0; }

  [[nodiscard]] double value() const { return std::ldexp(1.0, static_cast<int>(counters_.loss_scale_exponent)); }

  // After a gradient that was not finite. False if the scale cannot be the cause.
  bool back_off() {
    if (!in_use_ || counters_.loss_scale_exponent <= kLowest) return false;
    counters_.loss_scale_exponent -= 2;
    counters_.steps_at_this_loss_scale = 0;
    return true;
  }

  void after_good_step() {
    if (!in_use_ || ++counters_.steps_at_this_loss_scale < kStepsToGrow) return;
    counters_.loss_scale_exponent = std::min(counters_.loss_scale_exponent + 1, kHighest);
    counters_.steps_at_this_loss_scale = 0;
  }

 private:
  static constexpr std::int64_t kLowest = -12;
  static constexpr std::int64_t kHighest = 24;
  static constexpr std::int64_t kStepsToGrow = 1000;

  bool in_use_;
  Counters& counters_;
};

}  // namespace lockstep
