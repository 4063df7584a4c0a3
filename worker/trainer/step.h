// A step is a transaction. Ranks attempt their shares, reduce, and vote; only then does any state change, so an attempt
// that goes wrong anywhere is simply made again.
#pragma once

#include "worker/trainer/loss_scale.h"
#include "worker/trainer/loss_stage.h"
#include "worker/trainer/memory_fitter.h"

namespace lockstep {

struct StepOutcome {
  std::shared_ptr<const StepWork> work;
  double loss = 0;  // The mean.
  bool skipped = false;
};

class Step {
 public:
  using StopWanted = std::function<bool()>;

  // `log` is silent on all ranks but one.
  Step(Replica& replica, Group& group, Planner& planner, Log& log);

  // Collective. Makes the step after counters.step.
  StepOutcome run(double learning_rate, const StopWanted& stop_wanted);

  [[nodiscard]] const Vote& vote() const { return vote_; }  // Of the last attempt.
  [[nodiscard]] const Loader& loader() const { return loader_; }
  [[nodiscard]] LossStage& stage() { return *stage_; }

 private:
  enum class Verdict : std::uint8_t { kCommit, kRedo, kSkip };

  void read_ahead(std::int64_t step);
  void attempt(const StepWork& work, const StopWanted& stop_wanted);
  void move_for(const Mishap& mishap, const StepWork& work);
  Verdict judge(const StepWork& work);
  void leave_out_bad_samples(std::int64_t step);
  bool measure_totals();
  void commit(const StepWork& work, double learning_rate);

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
  LossScale loss_scale_;
  std::vector<Loader::Request> upcoming_;

  Buffer squares_;
  Update update_;
  const float* statistics_totals_ = nullptr;
  double gradient_squares_ = 0;
};

}  // namespace lockstep
