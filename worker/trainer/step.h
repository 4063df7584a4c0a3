// A step is a transaction. Ranks attempt their shares, reduce, and vote; only then does any state change, so an attempt
// that fails on any rank can be redone.
#pragma once

#include "worker/trainer/loss_stage.h"
#include "worker/trainer/memory_fitter.h"
#include "worker/trainer/totals.h"

namespace lockstep {

struct StepOutcome {
  std::shared_ptr<const StepWork> work;
  double loss = 0;  // The mean.
  bool skipped = false;
  double grad_norm = 0;
  std::map<std::string, double> loss_parts;
};

class Step {
 public:
  using StopWanted = std::function<bool()>;

  // `log` is silent on all ranks but one. Nothing is read past `last_step`, unless that is zero.
  Step(Replica& replica, Group& group, Planner& planner, std::int64_t last_step, Log& log);

  // Collective. Runs step number counters.step + 1.
  // Only the rate and the schedule's share of `rates` are read.
  StepOutcome run(const UpdateScalars& rates, const StopWanted& stop_wanted);
  void keep_gradients_of_shards();  // After run() has thrown a GroupError, since another rank may have made the step.

  void show_gradients();  // Sets each .grad to what the last step's update used, if it made one.
  [[nodiscard]] std::string describe_own_samples() const;

  // Collective. Says why the last step was skipped, and runs its suspect samples one by one to name those at fault.
  std::string explain_skip();

  [[nodiscard]] const Vote& vote() const { return vote_; }  // Of the last attempt.
  [[nodiscard]] const Loader& loader() const { return loader_; }

 private:
  enum class Decision : std::uint8_t { kCommit, kRedo, kSkip };

  void read_ahead(std::int64_t step);
  void fetch_rows(const StepWork& work);
  void attempt(const StepWork& work, const StopWanted& stop_wanted);
  void report_fault(const LocalFault& fault, const StepWork& work);
  Decision decide(const StepWork& work);
  bool handle_flags(const StepWork& work);
  bool handle_loss_weights(const StepWork& work);
  void leave_out_bad_samples(std::int64_t step);
  Decision check_buffers_and_run_hooks(const StepWork& work);
  [[nodiscard]] double mean_scale() const { return 1 / (vote_.weight() * attempt_.totals_scale()); }
  void commit(const StepWork& work, const UpdateScalars& rates);
  void commit_shards(const Update& update);
  void point_shards_at_totals();

  Replica& replica_;
  Group& group_;
  Planner& planner_;
  Log& log_;
  Loader loader_;
  Vote vote_;
  Attempt attempt_;
  std::unique_ptr<LossStage> stage_;
  MemoryFitter fitter_;
  BadSamples bad_samples_;
  std::int64_t uncounted_ = 0;  // Bad samples that the present step was the first to meet.
  std::int64_t first_step_;     // Of this group.
  std::int64_t last_step_;
  std::vector<Loader::Request> upcoming_;

  std::shared_ptr<const StepWork> work_;
  Attempt::Options options_;
  double hooked_weight_ = 0;  // The last step's total weight, if a hook needed it.
  bool divisor_checked_ = false;
  bool warned_of_hooks_ = false;
  bool buffers_probed_ = false;
  bool committed_ = false;
  bool measured_ = false;  // Whether totals_ has this attempt's sums.
  Effort last_effort_;     // Sent in the next step's vote, since GPU times are known only after this step's.
  Totals totals_;
};

}  // namespace lockstep
