// Finds micro-batches that fit after a rank ran out of memory. It acts on the vote alone, so all ranks decide alike.
#pragma once

#include <optional>

#include "base/log.h"
#include "worker/plan/planner.h"
#include "worker/trainer/vote.h"

namespace lockstep {

class MemoryFitter {
 public:
  using Describe = std::function<std::string(std::int64_t index)>;

  MemoryFitter(Planner& planner, Describe describe, bool exact, Log& log);

  // Changes the plan for the redo. Throws AgreedFailure if nothing can make the step fit.
  void shrink(const StepWork& work, const Vote& vote);

  // After an attempt that fitted. Returns how many samples the step has lost. Throws AgreedFailure if a fixed
  // micro-batch had to be cut, naming the size that fits.
  std::int64_t settle(const StepWork& work);

 private:
  void leave_out_costliest(const StepWork& work, const MicroBatch& micro_batch);

  Planner& planner_;
  Describe describe_;
  bool exact_;
  Log& log_;
  std::optional<CutRule> before_this_step_;
  std::vector<int> short_ranks_;
  std::int64_t left_out_ = 0;
  bool told_ = false;
};

}  // namespace lockstep
