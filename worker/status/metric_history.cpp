#include "worker/status/metric_history.h"

#include <cmath>
#include <utility>

namespace lockstep::status {
namespace {

constexpr std::size_t kMaxBins = 400;
constexpr std::size_t kMaxEvaluations = 100;

}  // namespace

void MetricHistory::append(const Bin& bin) {
  if (bins_.empty() || bins_.back().steps >= width_) bins_.emplace_back();
  Bin& last = bins_.back();
  last = {bin.last_step,
          last.steps + bin.steps,
          last.losses + bin.losses,
          last.steps_with_loss + bin.steps_with_loss,
          last.samples + bin.samples,
          last.seconds + bin.seconds};
  if (bins_.size() <= kMaxBins) return;
  width_ *= 2;
  for (const Bin& narrow : std::exchange(bins_, {})) append(narrow);
}

void MetricHistory::add(const StepRecord& step) {
  const bool has_loss = std::isfinite(step.loss);
  append({step.step, 1, has_loss ? step.loss : 0, has_loss ? 1.0 : 0.0, static_cast<double>(step.samples),
          step.step_ms / 1e3});
}

void MetricHistory::add(std::int64_t step, const Evaluation& evaluation) {
  std::erase_if(evaluations_, [&](const EvaluationReport& other) { return other.step >= step; });
  evaluations_.push_back({step, evaluation.metrics});
  if (evaluations_.size() <= kMaxEvaluations) return;
  const auto gap_without = [&](std::size_t at) { return evaluations_[at + 1].step - evaluations_[at - 1].step; };
  std::size_t densest = 1;
  for (std::size_t at = 2; at + 1 < evaluations_.size(); ++at) {
    if (gap_without(at) < gap_without(densest)) densest = at;
  }
  evaluations_.erase(evaluations_.begin() + static_cast<std::ptrdiff_t>(densest));
}

void MetricHistory::continue_after(std::int64_t step, const Report& earlier) {
  const MetricHistory own = std::exchange(*this, {});
  const std::int64_t own_from = own.bins_.empty() ? step : std::min(step, own.bins_[0].last_step - own.bins_[0].steps);
  const Curves& curves = earlier.curves;
  for (std::size_t at = 0; at < curves.step.size() && curves.step[at] <= own_from; ++at) {
    const std::int64_t steps = std::max<std::int64_t>(1, curves.step[at] - (at > 0 ? curves.step[at - 1] : 0));
    const double weight = std::isfinite(curves.loss[at]) ? static_cast<double>(steps) : 0;
    const double seconds = static_cast<double>(steps) * earlier.step_ms / 1e3;
    append({curves.step[at], steps, weight > 0 ? curves.loss[at] * weight : 0, weight,
            curves.samples_per_second[at] * seconds, seconds});
  }
  for (const Bin& bin : own.bins_) {
    if (bin.last_step <= step) append(bin);
  }
  for (const auto* list : {&earlier.evaluations, &own.evaluations_}) {
    for (const EvaluationReport& one : *list) {
      if (one.step <= step) add(one.step, Evaluation{.metrics = one.metrics});
    }
  }
}

Curves MetricHistory::curves() const {
  Curves curves;
  for (const Bin& bin : bins_) {
    curves.step.push_back(bin.last_step);
    curves.loss.push_back(bin.losses / bin.steps_with_loss);
    curves.samples_per_second.push_back(bin.samples / bin.seconds);
  }
  return curves;
}

}  // namespace lockstep::status
