#include "zoo/zoo.h"

int main(int argc, char** argv) {
  std::vector<lockstep::ModelEntry> models;
  for (const lockstep::BuiltInModel& model : lockstep::built_in_models()) models.push_back(model.training);
  return lockstep::run_worker(argc, argv, models);
}
