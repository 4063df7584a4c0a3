#pragma once

#include "base/clock.h"
#include "base/console.h"
#include "worker/report/progress_meter.h"

namespace lockstep {

// The job's one progress bar on a terminal, or a plain line every few seconds in a log.
class Progress {
 public:
  Progress(Console& console, bool terminal, std::int64_t last_step)
      : console_(console), terminal_(terminal), meter_(terminal, last_step) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void show(const StepRecord& step);
  void show(std::int64_t step, const Evaluation& evaluation);

 private:
  void log_latest();

  Console& console_;
  bool terminal_;
  ProgressMeter meter_;
  Stopwatch clock_;
  bool latest_logged_ = true;
};

}  // namespace lockstep
