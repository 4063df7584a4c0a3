// Saves the last step of a job that cannot go on. The survivors may be unable to talk to each other, so the folder's
// lock decides who writes: each worker that sees the folder tries in turn, until the step is saved.
#pragma once

#include <functional>

#include "base/clock.h"
#include "coordinator/group_change.h"
#include "worker/report/run_folder.h"

namespace lockstep {

// Groups get even terms and their rescuers the next odd one, so a group's writer displaces all earlier ones of both.
inline Tenure tenure_of(GroupId group, bool survives) { return {group.job, 2 * group.generation, survives}; }

struct Rescue {
  GroupId group;
  int rank = 0;
  std::int64_t step = 0;
  std::filesystem::path out;
  Seconds timeout;
  std::function<void(RunFolder&)> write;  // Called with the folder locked, if this worker is the one to save.
};

// False if the folder is another job's, or a later group has it.
[[nodiscard]] bool may_rescue_into(const std::filesystem::path& out, GroupId group);

// Returns once the step is on disk or is left to another worker. False if it should have been saved and was not.
[[nodiscard]] bool save_last_step(const Rescue& rescue, Log& log);

}  // namespace lockstep
