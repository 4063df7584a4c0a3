// The models that `worker` trains and `lockstep predict` applies.
#pragma once

#include "worker/job/worker.h"
#include "zoo/common/predictor.h"

namespace lockstep {

struct BuiltInModel {
  ModelEntry training;
  PredictInfo predicting;
  std::function<std::unique_ptr<Predictor>(const SavedRun&, const PredictOptions&, c10::Device)> make_predictor;
};
using BuiltInModels = std::vector<BuiltInModel>;

// Each of these is in the models.cpp of its model's folder. Declare a new one here, and call it below.
void add_classifiers(BuiltInModels& models);
void add_two_tower(BuiltInModels& models);
void add_deepspeech2(BuiltInModels& models);
void add_tacotron2(BuiltInModels& models);

// The first model is the default.
inline BuiltInModels built_in_models() {
  BuiltInModels models;
  for (const auto add : {add_classifiers, add_two_tower, add_deepspeech2, add_tacotron2}) add(models);
  return models;
}

}  // namespace lockstep
