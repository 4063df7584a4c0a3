#pragma once

#include "worker/plan/planner.h"
#include "worker/trainer/replica.h"

namespace lockstep {

// Averaging a buffer's changes over micro-batches is right for a running mean or a count of calls, but wrong for a
// queue, a total or a maximum. This tells the two kinds apart by forward passes on some of the step's samples, and
// throws InputError for the second kind. `work` must have several micro-batches.
void require_averageable_buffers(Replica& replica, const StepWork& work, Log& log);

}  // namespace lockstep
