#include "worker/plan/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace lockstep {
namespace {

// cos(pi * share) for a share in [0, 1], by its series. The last bit of libm's cosine differs between hosts, and
// replicas that used different rates would drift apart.
double cosine_of_half_turn(double share) {
  constexpr int kTerms = 16;
  const double squared = (std::numbers::pi * share) * (std::numbers::pi * share);
  double sum = 1;
  for (int term = kTerms; term > 0; --term) sum = 1 - (sum * squared / ((2 * term) * ((2 * term) - 1)));
  return sum;
}

double rate_for_peak(double peak, const Settings& settings, std::int64_t step, std::int64_t last_step) {
  const auto length = static_cast<double>(last_step);
  const double warmup = std::round(settings.warmup < 1 ? settings.warmup * length : settings.warmup);
  const auto now = static_cast<double>(step);
  if (now <= warmup) return peak * now / warmup;

  double rate = peak;
  if (settings.schedule == ScheduleShape::kCosine) {
    rate *= std::max(0.0, (1 + cosine_of_half_turn((now - 1 - warmup) / (length - warmup))) / 2);
  } else if (settings.schedule == ScheduleShape::kLinear) {
    rate *= (length - now + 1) / (length - warmup);
  } else if (settings.schedule == ScheduleShape::kWarmupStableDecay) {
    const double falling = std::clamp(std::round(settings.decay_share * length), 1.0, length - warmup);
    rate *= std::min(1.0, (length - now + 1) / falling);
  } else if (settings.schedule == ScheduleShape::kStep) {
    const std::int64_t every = settings.decay_every > 0 ? settings.decay_every : (last_step + 2) / 3;
    double factor = settings.decay_factor;
    for (std::int64_t drops = (step - 1) / every; drops > 0; drops /= 2, factor *= factor) {
      if (drops % 2 == 1) rate *= factor;
    }
  }
  return rate;
}

}  // namespace

double learning_rate(const Settings& settings, std::int64_t step, std::int64_t last_step) {
  return rate_for_peak(settings.lr, settings, step, last_step);
}

bool depends_on_length(const Settings& settings) {
  if (settings.warmup > 0 && settings.warmup < 1) return true;
  return settings.schedule == ScheduleShape::kStep ? settings.decay_every == 0
                                                   : settings.schedule != ScheduleShape::kConstant;
}

double schedule_share(const Settings& settings, std::int64_t step, std::int64_t last_step) {
  return rate_for_peak(1, settings, step, last_step);
}

}  // namespace lockstep
