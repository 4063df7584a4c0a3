// The models that `worker` trains and `lockstep predict` applies.
#pragma once

#include "zoo/common/predictor.h"

namespace lockstep {

struct BuiltInModel {
  ModelEntry training;
  PredictInfo predict_info;
  std::function<std::unique_ptr<Predictor>(const SavedRun&, const PredictOptions&, c10::Device)> make_predictor;
};
using BuiltInModels = std::vector<BuiltInModel>;

// Each of these is defined at the end of its model's predictor.cpp. Declare a new one here, and call it in zoo.cpp.
void add_classifiers(BuiltInModels& models);
void add_two_tower(BuiltInModels& models);
void add_deepspeech2(BuiltInModels& models);
void add_tacotron2(BuiltInModels& models);

BuiltInModels built_in_models();  // The first model is the default.

// A BuiltInModel::make_predictor that calls T's constructor.
template <class T>
std::unique_ptr<Predictor> predictor_of(const SavedRun& run, const PredictOptions& options, c10::Device device) {
  return std::make_unique<T>(run, options, device);
}

}  // namespace lockstep
