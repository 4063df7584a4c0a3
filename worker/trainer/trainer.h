// Trains one task as one rank of a group. It knows nothing of launchers, files or signals.
#pragma once

#include "collectives/host_values.h"
#include "worker/plan/planner.h"
#include "worker/report/records.h"
#include "worker/trainer/replica.h"

namespace lockstep {

class Group;

class Trainer {
 public:
  using StopWanted = std::function<bool()>;

  // Builds the replica, without communicating. Throws InputError.
  Trainer(const Settings& settings, Task& task, Compute& compute, Log& log);
  ~Trainer();

  [[nodiscard]] Replica& replica() { return replica_; }
  [[nodiscard]] const BatchPlan& plan() const { return plan_; }
  [[nodiscard]] std::int64_t last_step() const { return last_step_; }  // Zero for epochs of a stream.
  [[nodiscard]] bool is_at_last_step() const;
  [[nodiscard]] bool ends_an_epoch() const;  // Whether the last step did.

  // Describes the last step that this rank completed, even if the group broke before step() could return it.
  [[nodiscard]] const StepRecord& last_record() const { return last_record_; }

  void leave();  // Tears the group down. Its waits must have been aborted.

  // Collective, as are the calls below, which need a group. Replaces any earlier one. Ranks must hold equal states.
  void join(std::unique_ptr<Communicator> communicator, std::vector<int> host_of_rank = {});

  // After a GroupError, this step was applied either fully or not at all, though it may still be open.
  StepRecord step(const StopWanted& stop_wanted);
  [[nodiscard]] bool stop_agreed() const;  // Whether any rank wanted to stop in the last step.

  [[nodiscard]] double agreed_step_seconds()
      const;  // From the step before the last to the last, the same on all ranks.

  void gather_averages();  // For Replica::averages(), until the next step.

  // The task must have evaluation data. Returns nothing if a rank wanted to stop before the end.
  std::optional<Evaluation> evaluate(const StopWanted& stop_wanted);

  void require_metric(const std::string& name);  // Tries a few samples of each set. Throws AgreedFailure.
  void check_replicas();

  [[nodiscard]] Communicator& communicator();
  [[nodiscard]] HostValues& host();
  [[nodiscard]] Group& group();
  [[nodiscard]] double own_speed() const;        // As last measured. The usual speed is 1.
  [[nodiscard]] double loading_seconds() const;  // In this group.
  [[nodiscard]] std::int64_t own_samples() const { return own_samples_; }

 private:
  struct GroupState;

  void prepare_input(std::int64_t step);
  void note_short_batch(const StepWork& work);
  void note_idle_ranks(const StepWork& work);
  void note_unused_parameters();
  void make_evaluators();
  void note_skip(const StepWork& work);
  void balance(const StepWork& work);

  Replica replica_;
  Log& log_;
  Stream* stream_;  // Of the training data, if it is one.
  BatchPlan plan_;
  std::int64_t last_step_;
  std::int64_t own_samples_ = 0;
  StepRecord last_record_;
  std::unique_ptr<GroupState> state_;
};

}  // namespace lockstep
