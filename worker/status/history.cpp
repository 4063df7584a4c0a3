#include "worker/status/history.h"

#include <cmath>
#include <utility>

namespace lockstep::status {
namespace {

constexpr std::size_t kMostStretches = 400;
constexpr std::size_t kMostEvaluations = 100;

}  // namespace

void History::append(const Stretch& stretch) {
  if (stretches_.empty() || stretches_.back().steps >= width_) stretches_.emplace_back();
  Stretch& last = stretches_.back();
  last = {stretch.last_step,
          last.steps + stretch.steps,
          last.losses + stretch.losses,
          last.steps_with_loss + stretch.steps_with_loss,
          last.samples + stretch.samples,
          last.seconds + stretch.seconds};
  if (stretches_.size() <= kMostStretches) return;
  width_ *= 2;
  for (const Stretch& narrow : std::exchange(stretches_, {})) append(narrow);
}

void History::add(const StepRecord& step) {
  const bool has_loss = std::isfinite(step.loss);
  append({step.step, 1, has_loss ? step.loss : 0, has_loss ? 1.0 : 0.0, static_cast<double>(step.samples),
          step.step_ms / 1e3});
}

void History::add(std::int64_t step, const Evaluation& evaluation) {
  std::erase_if(evaluations_, [&](const EvaluationReport& other) { return other.step >= step; });
  evaluations_.push_back({step, evaluation.metrics});
  if (evaluations_.size() <= kMostEvaluations) return;
  const auto gap_without = [&](std::size_t at) { return evaluations_[at + 1].step - evaluations_[at - 1].step; };
  std::size_t least_missed = 1;
  for (std::size_t at = 2; at + 1 < evaluations_.size(); ++at) {
    if (gap_without(at) < gap_without(least_missed)) least_missed = at;
  }
  evaluations_.erase(evaluations_.begin() + static_cast<std::ptrdiff_t>(least_missed));
}

void History::continue_after(std::int64_t step, const Report& earlier) {
  const History own = std::exchange(*this, {});
  const std::int64_t own_from =
      own.stretches_.empty() ? step : std::min(step, own.stretches_[0].last_step - own.stretches_[0].steps);
  const Curves& curves = earlier.curves;
  for (std::size_t at = 0; at < curves.step.size() && curves.step[at] <= own_from; ++at) {
    const std::int64_t steps = std::max<std::int64_t>(1, curves.step[at] - (at > 0 ? curves.step[at - 1] : 0));
    const double weight = std::isfinite(curves.loss[at]) ? static_cast<double>(steps) : 0;
    const double seconds = static_cast<double>(steps) * earlier.step_ms / 1e3;
    append({curves.step[at], steps, weight > 0 ? curves.loss[at] * weight : 0, weight,
            curves.samples_per_second[at] * seconds, seconds});
  }
  for (const Stretch& stretch : own.stretches_) {
    if (stretch.last_step <= step) append(stretch);
  }
  for (const auto* list : {&earlier.evaluations, &own.evaluations_}) {
    for (const EvaluationReport& one : *list) {
      if (one.step <= step) add(one.step, Evaluation{.metrics = one.metrics});
    }
  }
}

Curves History::curves() const {
  Curves curves;
  for (const Stretch& stretch : stretches_) {
    curves.step.push_back(stretch.last_step);
    curves.loss.push_back(stretch.losses / stretch.steps_with_loss);
    curves.samples_per_second.push_back(stretch.samples / stretch.seconds);
  }
  return curves;
}

}  // namespace lockstep::status
