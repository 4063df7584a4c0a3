#pragma once

#include "worker/trainer/loss_stage.h"

namespace lockstep {

// Collective. Says why a step was skipped, trying the samples under suspicion one by one to name those at fault.
std::string explain_skipped_step(const StepWork& work, const Vote& vote, LossStage& stage, Replica& replica,
                                 Group& group);

}  // namespace lockstep
