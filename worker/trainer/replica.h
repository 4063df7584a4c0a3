#pragma once

#include "base/log.h"
#include "worker/compute/compute.h"
#include "worker/trainer/accumulator.h"
#include "worker/trainer/phases.h"
#include "worker/trainer/updater.h"

namespace lockstep {

// One worker's whole copy of the run, with the seams that its settings choose. It outlives any group.
struct Replica {
  Replica(const Settings& run_settings, Task& run_task, Compute& own_compute);
  Replica(const Replica&) = delete;
  Replica& operator=(const Replica&) = delete;

  const Settings& settings;
  Task& task;
  Compute& compute;
  Counters counters;
  Model model;
  std::unique_ptr<Accumulator> accumulator;
  std::unique_ptr<Updater> updater;
  Registry registry;
  PhaseClock clock;
};

}  // namespace lockstep
