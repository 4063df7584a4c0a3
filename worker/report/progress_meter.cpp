#include "worker/report/progress_meter.h"

#include <algorithm>
#include <cmath>
#include <iomanip>

#include "base/text.h"

namespace lockstep {
namespace {

constexpr double kSecondsBetweenRedraws = 0.1;
constexpr double kSecondsBetweenLines = 5;
constexpr double kSecondsRemembered = 20;

std::string format_metric(double value) {
  const double size = std::abs(value);
  return size != 0 && (size < 1e-3 || size >= 1e6) ? text(std::scientific, std::setprecision(2), value)
                                                   : decimal(value, 4);
}

std::string duration(double seconds) {
  const auto whole = std::llround(std::clamp(seconds, 0.0, 1e12));
  if (whole < 60) return text(whole, "s");
  if (whole < 3600) return text(whole / 60, "m", std::setfill('0'), std::setw(2), whole % 60, "s");
  return text(whole / 3600, "h", std::setfill('0'), std::setw(2), whole / 60 % 60, "m");
}

}  // namespace

ProgressMeter::ProgressMeter(bool terminal, std::int64_t last_step) : terminal_(terminal), last_step_(last_step) {}

bool ProgressMeter::record(const StepRecord& step, double now) {
  const bool first = ++recorded_ == 1;
  const double elapsed = first ? step.step_ms / 1000 : now - recorded_at_;
  // The first step includes warm-up, so it is dropped as soon as there is a second.
  const double decay = recorded_ <= 2 ? 0 : std::exp(-std::min(elapsed / kSecondsRemembered, 0.2));
  seconds_ = seconds_ * decay + elapsed;
  samples_ = samples_ * decay + static_cast<double>(step.samples);
  steps_ = steps_ * decay + 1;
  recorded_at_ = now;
  latest_ = step;

  const bool due = first || (terminal_ ? now - shown_at_ >= kSecondsBetweenRedraws
                                       : now - shown_at_ >= kSecondsBetweenLines || step.step == last_step_);
  if (due) shown_at_ = now;
  return due;
}

std::vector<std::string> ProgressMeter::parts() const {
  std::vector<std::string> parts{text("step ", latest_.step, last_step_ > 0 ? text("/", last_step_) : ""),
                                 text("epoch ", latest_.epoch),
                                 latest_.skipped ? "skipped" : "loss " + format_metric(latest_.loss)};
  if (seconds_ <= 0) return parts;
  const double rate = samples_ / seconds_;
  parts.push_back(decimal(rate, rate < 100 ? 1 : 0) + " samples/s");
  if (recorded_ > 1 && latest_.step < last_step_) {
    parts.push_back(duration(static_cast<double>(last_step_ - latest_.step) * seconds_ / steps_) + " left");
  }
  return parts;
}

std::string ProgressMeter::line() const { return joined(parts(), "  "); }

std::string ProgressMeter::bar(std::size_t columns) const {
  constexpr std::size_t kFrame = 3;
  constexpr std::size_t kMinCells = 5;
  constexpr std::size_t kMaxCells = 30;
  const std::size_t width = std::max<std::size_t>(columns, 2) - 1;

  std::vector<std::string> kept = parts();
  if (joined(kept, "  ").size() > width) kept.erase(kept.begin() + 1);  // Drop the epoch first.
  while (kept.size() > 1 && joined(kept, "  ").size() > width) kept.pop_back();
  const std::string words = joined(kept, "  ");
  if (last_step_ == 0 || words.size() + kFrame + kMinCells > width) return words.substr(0, width);

  const std::size_t cells = std::min(width - words.size() - kFrame, kMaxCells);
  const double share =
      static_cast<double>(latest_.step) / static_cast<double>(std::max({last_step_, latest_.step, std::int64_t{1}}));
  const auto filled = static_cast<std::size_t>(share * static_cast<double>(cells));
  return text("[", std::string(filled, '#'), std::string(cells - filled, '.'), "] ", words);
}

std::string evaluation_line(std::int64_t step, const Evaluation& evaluation) {
  std::string line = text("evaluation at step ", step, ", on ", counted(evaluation.samples, "sample"), ":");
  for (const auto& [name, value] : evaluation.metrics) line += text("  ", name, " ", format_metric(value));
  return line;
}

}  // namespace lockstep
