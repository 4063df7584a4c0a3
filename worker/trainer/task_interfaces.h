#pragma once

#include "worker/task/assets.h"
#include "worker/task/pictures.h"
#include "worker/task/ranking.h"
#include "worker/task/task.h"
#include "worker/trainer/run_observer.h"
#include "worker/trainer/script.h"
#include "worker/trainer/updater.h"

namespace lockstep {

// The optional bases of a task, which are looked up here and nowhere else. Each is null if the task lacks it.
struct TaskInterfaces {
  explicit TaskInterfaces(Task& task);

  SampleLoss* sample_loss;
  BatchWideLoss* batch_wide_loss;
  Ranking* ranking;
  AssetSource* assets;
  PictureSource* pictures;
  Script* script;
  UpdaterSource* updater;
  RunObserver* observer;
};

}  // namespace lockstep
