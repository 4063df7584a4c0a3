#pragma once

#include "worker/plan/batch_plan.h"
#include "worker/settings/settings.h"
#include "worker/task/task.h"

namespace lockstep {

// The plan for a task's training data. That of a stream has only its partitions and rules. Throws InputError.
BatchPlan plan_data(const Settings& settings, const Task& task, bool built_in_optimizer);

}  // namespace lockstep
