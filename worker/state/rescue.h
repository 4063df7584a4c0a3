// Saves a run whose job cannot go on. The survivors may have no way left to talk, so the folder itself settles who
// writes: each that sees it takes its turn, unless the work is already done.
#pragma once

#include "coordinator/group_change.h"
#include "worker/run/run_files.h"
#include "worker/status/monitor.h"

namespace lockstep {

// A group's writer displaces every earlier one, and whoever was rescuing an earlier group.
inline Tenure tenure_of(GroupId group, bool survives) { return {group.job, 2 * group.generation, survives}; }

struct Rescue {
  GroupId group;
  int rank = 0;
  const Settings& to_store;
  const ModelInfo& model;
  Replica& replica;
  const RunNotes& notes;
  Monitor& monitor;
  Summary summary;
  bool best = false;
};

// Returns when the step is on disk, or is not this worker's to write. False if it should have been saved and was not.
[[nodiscard]] bool save_last_step(const Rescue& rescue, Log& log);

}  // namespace lockstep
