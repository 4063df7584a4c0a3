#pragma once

#include "base/log.h"
#include "worker/compute/compute.h"
#include "worker/trainer/accumulator.h"
#include "worker/trainer/phases.h"
#include "worker/trainer/task_interfaces.h"
#include "worker/trainer/weight_watch.h"

namespace lockstep {

// One worker's whole copy of the run, with the seams that its settings choose. It outlives any group.
struct Replica {
  Replica(const Settings& run_settings, Task& run_task, Compute& own_compute);
  Replica(const Replica&) = delete;
  Replica& operator=(const Replica&) = delete;

  // Trains these parameters from now on, if they were frozen. Other names are passed over. Throws InputError.
  void thaw(const std::set<std::string>& names);
  void thaw_together(HostValues& host, const std::set<std::string>& names);  // Collective. What any rank has or names.

  const Settings& settings;
  Task& task;
  const TaskInterfaces interfaces;
  Compute& compute;
  Counters counters;
  Model model;
  WeightWatch watch;
  std::unique_ptr<Accumulator> accumulator;
  std::unique_ptr<Updater> updater;
  Registry registry;
  std::uint64_t first_layout = 0;  // The registry's hash before anything was thawed.
  PhaseClock clock;

 private:
  void fill_registry();
};

}  // namespace lockstep
