// Finds micro-batches that fit after a rank ran out of memory. It acts on the vote alone, so all ranks decide alike.
#pragma once

#include <optional>

#include "base/log.h"
#include "worker/plan/planner.h"
#include "worker/task/task.h"
#include "worker/trainer/vote.h"

namespace lockstep {

class MemoryFitter {
 public:
  using Advice = std::function<std::string()>;  // On what else would make room.

  MemoryFitter(Planner& planner, const Dataset& data, bool exact, Advice advice, Log& log)
      : planner_(planner), data_(data), exact_(exact), advice_(std::move(advice)), log_(log) {}

  // Changes the plan for the redo. Throws AgreedFailure if nothing can make the step fit.
  void shrink(const StepWork& work, const Vote& vote);

  // Call after an attempt that fitted. Returns how many samples were left out. Throws AgreedFailure if a fixed
  // --micro-batch had to be cut, naming the size that fits.
  std::int64_t end_step(const StepWork& work);

 private:
  void leave_out_costliest(const StepWork& work, const MicroBatch& micro_batch);

  Planner& planner_;
  const Dataset& data_;
  bool exact_;
  Advice advice_;
  Log& log_;
  std::optional<CutRule> rule_before_step_;
  std::vector<int> ranks_out_of_memory_;
  std::int64_t left_out_ = 0;
  bool warned_ = false;
};

}  // namespace lockstep
