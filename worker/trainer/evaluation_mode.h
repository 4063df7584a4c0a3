#pragma once

#include <c10/core/GradMode.h>

#include "worker/trainer/replica.h"

namespace lockstep {

// Leaves the model as it found it.
class EvaluationMode {
 public:
  explicit EvaluationMode(Replica& replica)
      : replica_(replica), averaged_(*replica.updater, replica.model, replica.counters.updates) {
    replica.watch.begin(WeightWatch::Passes::kOfAnEvaluation);
    replica.model.statistics().remember();
    replica.task.set_training(false);
  }
  EvaluationMode(const EvaluationMode&) = delete;
  EvaluationMode& operator=(const EvaluationMode&) = delete;
  ~EvaluationMode() {
    replica_.task.set_training(true);
    replica_.model.statistics().restore();
  }

 private:
  Replica& replica_;
  c10::NoGradGuard no_gradients_;
  AveragedWeights averaged_;
};

}  // namespace lockstep
