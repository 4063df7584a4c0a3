#pragma once

#include <c10/core/DeviceType.h>

#include <cmath>

#include "worker/settings/settings.h"
#include "worker/state/counters.h"

namespace lockstep {

// On a GPU, autocast runs cuDNN's RNNs in fp16 even when it was asked for bf16.
constexpr bool needs_loss_scale(Precision precision, c10::DeviceType device, bool recurrent) {
  return precision == Precision::kFp16 || (precision == Precision::kBf16 && device == c10::kCUDA && recurrent);
}

// fp16 flushes small gradients to zero unless the loss is scaled up. The scale is a power of two, so it rounds nothing.
class LossScale {
 public:
  LossScale(bool in_use, Counters& counters) : in_use_(in_use), counters_(counters) {
    if (in_use) counters.loss_scale_exponent = kFirstExponent;
  }

  [[nodiscard]] bool in_use() const { return in_use_; }
  [[nodiscard]] double value() const { return std::ldexp(1.0, static_cast<int>(counters_.loss_scale_exponent)); }

  // Lowers the scale after a gradient that was not finite. Returns false if the scale cannot be the cause.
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
  static constexpr std::int64_t kFirstExponent = 10;  // Below the usual 16, since our loss is a sum, not a mean.
  static constexpr std::int64_t kLowest = -12;
  static constexpr std::int64_t kHighest = 24;
  static constexpr std::int64_t kStepsToGrow = 1000;

  bool in_use_;
  Counters& counters_;
};

}  // namespace lockstep
