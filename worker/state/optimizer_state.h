// What the built-in optimizers keep beside the weights, and their rule, wherever that state is placed.
#pragma once

#include <string_view>

#include "worker/settings/settings.h"

namespace lockstep {

// The prefixes of the state's names in a checkpoint.
inline constexpr std::string_view kFirstMoment = "first_moment/";
inline constexpr std::string_view kSecondMoment = "second_moment/";
inline constexpr std::string_view kAverage = "average/";
inline constexpr std::string_view kAveragedUntil = "averaged_until/";

inline bool has_first_moment(const Settings& settings, Optimizer optimizer) {
  return optimizer == Optimizer::kAdamW || (optimizer == Optimizer::kSgd && settings.momentum != 0);
}

// What all parameters' updates of one step have in common.
struct UpdateScalars {
  double gradient_scale = 1;
  double learning_rate = 0;
  double schedule_share = 1;  // The share of its peak at which the schedule has the rate.
  std::int64_t number = 0;    // From 1.
};

// `step` counts this parameter's updates, this one included.
inline UpdateRule update_rule(const Settings& settings, const UpdateScalars& update, bool decays, std::int64_t step) {
  return {.optimizer = settings.optimizer,
          .gradient_scale = update.gradient_scale,
          .learning_rate = update.learning_rate,
          .weight_decay = decays ? settings.weight_decay : 0,
          .momentum = settings.momentum,
          .beta2 = settings.beta2,
          .epsilon = settings.epsilon,
          .step = step,
          .averaging = {settings.ema, update.number}};
}

}  // namespace lockstep
