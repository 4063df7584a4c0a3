#pragma once

#include <memory>

#include "base/console.h"
#include "worker/report/records.h"

namespace lockstep {

// The job's one progress bar on a terminal, or a plain line every few seconds in a log.
class Progress {
 public:
  Progress(Console& console, bool terminal, std::int64_t last_step);
  ~Progress();

  void show(const StepRecord& step);
  void show(std::int64_t step, const Evaluation& evaluation);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace lockstep
