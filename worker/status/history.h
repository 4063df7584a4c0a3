#pragma once

#include "coordinator/status/report.h"
#include "worker/report/records.h"

namespace lockstep::status {

// The curves of a run of any length, in a few hundred points. When there are too many, neighbours are joined.
class History {
 public:
  void add(const StepRecord& step);
  void add(std::int64_t step, const Evaluation& evaluation);

  // For a run that goes on after `step`. Takes from an earlier report what came before this process's own steps.
  void continue_after(std::int64_t step, const Report& earlier);

  [[nodiscard]] Curves curves() const;
  [[nodiscard]] const std::vector<EvaluationReport>& evaluations() const { return evaluations_; }

 private:
  struct Stretch {
    std::int64_t last_step = 0;
    std::int64_t steps = 0;
    double losses = 0;  // Of the steps that have one.
    double steps_with_loss = 0;
    double samples = 0;
    double seconds = 0;
  };

  void append(const Stretch& stretch);

  std::vector<Stretch> stretches_;
  std::int64_t width_ = 1;
  std::vector<EvaluationReport> evaluations_;
};

}  // namespace lockstep::status
