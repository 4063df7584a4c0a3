// The models that `worker` trains and `lockstep predict` applies. Each NAME.cpp here joins a model to its readers and
// defines `void add_NAME(BuiltInModels&)`; its line in CMakeLists.txt does the rest.
#pragma once

#include "worker/job/worker.h"
#include "worker/predict/predictor.h"

namespace lockstep {

struct BuiltInModel {
  ModelEntry training;
  PredictInfo predicting;
  std::function<std::unique_ptr<Predictor>(const SavedRun&, const PredictOptions&, c10::Device)> make_predictor;
};
using BuiltInModels = std::vector<BuiltInModel>;

BuiltInModels built_in_models();  // The first is the default.

}  // namespace lockstep
