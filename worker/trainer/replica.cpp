#include "worker/trainer/replica.h"

#include <ATen/ops/zeros.h>

#include "worker/agreement/string_lists.h"
#include "worker/agreement/together.h"
#include "worker/trainer/buckets.h"
#include "worker/trainer/placement.h"

namespace lockstep {

Replica::Replica(const Settings& run_settings, Task& run_task, Compute& own_compute)
    : settings(run_settings),
      task(run_task),
      interfaces(task),
      compute(own_compute),
      model(place_tables(task.tensors(), settings, compute.device()), compute.device(),
            interfaces.script != nullptr ? interfaces.script->unproven_buffers() : std::vector<std::string>{},
            shards_optimizer(settings.shard)),
      watch(model, compute.kernels(), interfaces.script),
      accumulator(settings.exact ? make_fixed_point_accumulator(compute.kernels(), counters)
                                 : make_float_accumulator(compute.kernels())),
      updater(interfaces.updater != nullptr ? interfaces.updater->make_updater(settings, model, compute.kernels())
                                            : make_fused_updater(settings, model, compute.kernels())),
      loss_scale(needs_loss_scale(settings.precision, compute.device().type(), model.is_recurrent()) ||
                     model.trains_fp16_weights(),
                 counters) {
  if (interfaces.script != nullptr) compute.charge(interfaces.script->uncounted_bytes());
  if (model.shards_dense() || !model.sharded_tables().empty()) {
    shards.emplace(settings, compute,
                   ShardedState::Trained{model.sharded_tables(), model.shards_dense() ? &model.dense() : nullptr,
                                         &model.thawed()});
  }
  fill_registry();
  first_layout = registry.layout_hash();
  clock.follow(make_card_timer(compute.kernels()));
}

void Replica::fill_registry() {
  updater->init_missing_state();
  registry = {};
  registry.add(counters);
  if (task.train_data().stream() != nullptr) {
    registry.add("run/stream_epochs", counters.stream_epochs);
    registry.add("run/stream_epoch_began", counters.stream_epoch_began);
  }
  if (is_integer(settings.wire)) {
    std::size_t count = 0;
    for (const Parameter& each : model.dense()) count += padded_count(each.tensor.numel(), kNarrowBlock);
    wire_ranges = at::zeros({static_cast<std::int64_t>(count / kNarrowBlock)},
                            at::TensorOptions{at::kFloat}.device(compute.device()));
    if (settings.exact) registry.add("wire/ranges", wire_ranges);
  }
  model.register_in(registry);
  updater->register_in(registry);
  if (shards) shards->register_in(registry);
  if (interfaces.script != nullptr) registry.add("script", interfaces.script->own_state(), Placement::kRankZero);
}

void Replica::follow_write(const at::Tensor& tensor) {
  model.masters().follow_write(tensor);
  if (model.shards_dense()) shards->dense()->follow_write(tensor);
}

std::vector<Updater::Average> Replica::averages() {
  std::vector<Updater::Average> all = updater->averages(counters.updates);
  for (std::size_t at = 0; at < gathered_averages.size(); ++at)
    all.push_back({model.dense()[at].tensor, gathered_averages[at]});
  return all;
}

std::vector<std::string> Replica::never_updated() const {
  std::vector<std::string> names = updater->never_updated();
  if (shards) std::ranges::move(shards->never_updated(), std::back_inserter(names));
  return names;
}

void Replica::thaw(const std::set<std::string>& names) {
  if (!model.thaw(names)) return;
  model.require_shardable();
  fill_registry();
}

void Replica::thaw_together(HostValues& host, const std::set<std::string>& names) {
  std::vector<std::string> mine;
  std::ranges::set_union(model.thawed(), names, std::back_inserter(mine));
  std::set<std::string> all;
  for (const auto& theirs : all_gather_strings(host, mine)) all.insert(theirs.begin(), theirs.end());
  if (!all.empty()) together(host, [&] { thaw(all); });
}

}  // namespace lockstep
