#pragma once

#include "coordinator/status/report.h"
#include "worker/report/records.h"

namespace lockstep::status {

// The status page's curves, in a few hundred points for a run of any length: neighbours are merged as it grows.
class MetricHistory {
 public:
  void add(const StepRecord& step);
  void add(std::int64_t step, const Evaluation& evaluation);

  // Drops what follows `step`, and takes from `earlier` the steps that came before this process's first one.
  void continue_after(std::int64_t step, const Report& earlier);

  [[nodiscard]] Curves curves() const;
  [[nodiscard]] const std::vector<EvaluationReport>& evaluations() const { return evaluations_; }

 private:
  struct Bin {
    std::int64_t last_step = 0;
    std::int64_t steps = 0;
    double losses = 0;  // The sum over the steps whose loss is finite.
    double steps_with_loss = 0;
    double samples = 0;
    double seconds = 0;
  };

  void append(const Bin& bin);

  std::vector<Bin> bins_;
  std::int64_t width_ = 1;  // Steps per bin.
  std::vector<EvaluationReport> evaluations_;
};

}  // namespace lockstep::status
