#pragma once

#include "worker/plan/planner.h"
#include "worker/trainer/replica.h"

namespace lockstep {

// An average over micro-batches is right for a running mean or a count of calls. For a queue, a total or a maximum it
// is a value that no sample gave. This tells them apart by forward passes on some of the step's samples, and throws
// InputError for the second kind. The step has several micro-batches.
void require_buffers_to_bear_averaging(Replica& replica, const StepWork& work, Log& log);

}  // namespace lockstep
