#pragma once

#include "worker/report/records.h"

namespace lockstep {

// A task that also derives from this is called as its run advances, on every rank. An exception on any rank ends the
// job. When a run finishes, such a task's parameters hold what model.safetensors does, averaged if need be.
class RunObserver {
 public:
  virtual ~RunObserver() = default;

  virtual void at_start(int rank) = 0;  // Called for each new group, as the rank may change.

  // Whether to make the three calls below, which cost a small collective each. They are made on all ranks if any asks.
  [[nodiscard]] virtual bool watches_progress() const = 0;

  // Called for each new group, once it holds the state after `step`.
  virtual void before_steps(std::int64_t /*step*/, std::int64_t /*last_step*/, int /*workers*/) {}
  // True, on any rank, saves the run and stops it. Scalars that rank 0 adds to the record are logged.
  virtual bool after_step(StepRecord& record) = 0;
  virtual bool after_evaluation(std::int64_t step, const Evaluation& evaluation) = 0;
  [[nodiscard]] virtual bool stop_is_for_good() const { return false; }  // If so, a stop finishes the run.

  virtual void at_end(const Summary& summary, bool asked_to_stop) = 0;  // Not called after a failure.
};

}  // namespace lockstep
