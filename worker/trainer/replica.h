#pragma once

#include "base/log.h"
#include "worker/compute/compute.h"
#include "worker/shards/sharded_state.h"
#include "worker/trainer/accumulator.h"
#include "worker/trainer/loss_scale.h"
#include "worker/trainer/phases.h"
#include "worker/trainer/task_interfaces.h"
#include "worker/trainer/weight_watch.h"

namespace lockstep {

// One worker's copy of the training state, and the strategies that its settings select. It outlives any group.
struct Replica {
  Replica(const Settings& run_settings, Task& run_task, Compute& own_compute);
  Replica(const Replica&) = delete;
  Replica& operator=(const Replica&) = delete;

  // Trains these parameters from now on, if they were frozen. Other names are ignored. Throws InputError.
  void thaw(const std::set<std::string>& names);
  // Collective. Thaws every parameter that any rank has thawed already or gives in `names`.
  void thaw_together(HostValues& host, const std::set<std::string>& names);

  void follow_write(const at::Tensor& tensor);  // As Masters::follow_write(), wherever the masters are.
  // Empty without --ema. It has those of a sharded optimizer only after Trainer::gather_averages().
  [[nodiscard]] std::vector<Updater::Average> averages();
  [[nodiscard]] std::vector<std::string> never_updated() const;
  [[nodiscard]] Registry whole_entries() const {
    return step_is_open ? registry.without(Placement::kGathered) : registry;
  }

  const Settings& settings;
  Task& task;
  const TaskInterfaces interfaces;
  Compute& compute;
  Counters counters;
  Model model;
  WeightWatch watch;
  std::unique_ptr<Accumulator> accumulator;
  std::unique_ptr<Updater> updater;
  std::optional<ShardedState> shards;
  std::vector<at::Tensor> gathered_averages;  // By dense parameter.
  // With a sharded optimizer, a step is open from its commit until this worker has the others' ranges of the weights.
  // Its callbacks run after that.
  bool step_is_open = false;
  LossScale loss_scale;
  at::Tensor wire_ranges;  // For an integer wire. They are part of the state only under --exact.
  Registry registry;
  std::uint64_t first_layout = 0;  // The registry's hash before anything was thawed.
  PhaseClock clock;

 private:
  void fill_registry();
};

}  // namespace lockstep
