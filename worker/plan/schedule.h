#pragma once

#include "worker/settings/settings.h"

namespace lockstep {

// The learning rate of `step`, from 1 to `last_step`: a linear warm-up, then the schedule's shape.
double learning_rate(const Settings& settings, std::int64_t step, std::int64_t last_step);
double schedule_share(const Settings& settings, std::int64_t step,
                      std::int64_t last_step);     // The rate for a peak of 1.
bool depends_on_length(const Settings& settings);  // If not, `last_step` may be zero.

}  // namespace lockstep
