#pragma once

#include <c10/core/GradMode.h>

#include "worker/trainer/replica.h"

namespace lockstep {

// Switches the model to evaluation, with its averaged weights and no gradients, and restores it at the end.
class EvaluationMode {
 public:
  explicit EvaluationMode(Replica& replica) : replica_(replica), averaged_(replica.averages(), replica.model) {
    replica.watch.begin(WeightWatch::Mode::kEvaluation);
    replica.model.running_stats().snapshot();
    replica.task.set_training(false);
  }
  EvaluationMode(const EvaluationMode&) = delete;
  EvaluationMode& operator=(const EvaluationMode&) = delete;
  ~EvaluationMode() {
    replica_.task.set_training(true);
    replica_.model.running_stats().restore();
  }

 private:
  Replica& replica_;
  c10::NoGradGuard no_gradients_;
  AveragedWeights averaged_;
};

}  // namespace lockstep
