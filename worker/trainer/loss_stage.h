// How a rank gets from its micro-batches to gradients. There is one stage for each kind of loss in task.h.
#pragma once

#include "worker/trainer/attempt.h"

namespace lockstep {

class LossStage {
 public:
  virtual ~LossStage() = default;

  virtual void run(Attempt& attempt) = 0;  // Collective.

  // Called after this rank ran out of memory. Switches to a slower method that needs less memory, if there is one and
  // it is either worth its cost or the last resort. Returns whether it switched.
  virtual bool reduce_memory(bool last_resort) = 0;

  // Whether the model's output for a batch is finite, to find the sample that caused a skipped step.
  virtual bool is_finite(const Batch& batch) = 0;
};

std::unique_ptr<LossStage> make_sample_stage(SampleLoss& loss, Replica& replica, Group& group, Log& log);
std::unique_ptr<LossStage> make_batch_wide_stage(BatchWideLoss& loss, Replica& replica, Group& group);

}  // namespace lockstep
