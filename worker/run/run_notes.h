// What the ranks of a run know alike beyond its checkpointed state. A new group takes these over with that state.
#pragma once

#include <optional>
#include <string>

#include "worker/report/records.h"

namespace lockstep {

struct RunNotes {
  bool begun = false;
  std::int64_t first_step = 0;  // After which this job began.
  bool observer_stops = false;
  bool observer_finishes = false;
  StepRecord last_step;  // As of the last loss of a group.
  std::optional<Evaluation> evaluation;

  // For workers of one build.
  [[nodiscard]] std::string encode() const;
  static RunNotes decode(const std::string& encoded);
};

}  // namespace lockstep
