// Decides what the progress display says, and when. It reads no clock and no terminal, so that tests can drive it.
#pragma once

#include <cstddef>

#include "worker/report/records.h"

namespace lockstep {

class ProgressMeter {
 public:
  ProgressMeter(bool terminal, std::int64_t last_step);

  // Takes in a step that ended at `now`, in seconds. True if it is time to show it.
  bool record(const StepRecord& step, double now);

  [[nodiscard]] std::string line() const;
  [[nodiscard]] std::string bar(std::size_t columns) const;  // Narrower than `columns`, so that it never wraps.

 private:
  [[nodiscard]] std::vector<std::string> parts() const;

  bool terminal_;
  std::int64_t last_step_;
  StepRecord latest_;
  double recorded_at_ = 0;
  double shown_at_ = 0;
  std::int64_t recorded_ = 0;
  // Exponentially decaying sums over recent steps.
  double seconds_ = 0;
  double samples_ = 0;
  double steps_ = 0;
};

std::string evaluation_line(std::int64_t step, const Evaluation& evaluation);

}  // namespace lockstep
