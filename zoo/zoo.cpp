#include "zoo/zoo.h"

namespace lockstep {

BuiltInModels built_in_models() {
  BuiltInModels models;
  for (const auto add : {add_classifiers, add_two_tower, add_deepspeech2, add_tacotron2}) add(models);
  return models;
}

int run_built_in_worker(int argc, const char* const* argv) {
  std::vector<ModelEntry> models;
  for (const BuiltInModel& model : built_in_models()) models.push_back(model.training);
  return run_worker(argc, argv, models);
}

}  // namespace lockstep
