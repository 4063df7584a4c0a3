// What every rank knows of the job's progress that is not saved in checkpoints. It is handed over with the state.
#pragma once

#include <optional>
#include <string>

#include "worker/report/records.h"

namespace lockstep {

struct RunNotes {
  bool begun = false;
  std::int64_t first_step = 0;  // The step that the run had reached when this job began.
  bool observer_stops = false;
  bool observer_finishes = false;
  StepRecord last_step;  // The last step made before a group broke.
  std::optional<Evaluation> evaluation;

  [[nodiscard]] std::string encode() const;
  static RunNotes decode(const std::string& encoded);
};

}  // namespace lockstep
