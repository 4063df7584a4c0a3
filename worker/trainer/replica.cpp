#include "worker/trainer/replica.h"

#include "worker/agreement/string_lists.h"
#include "worker/agreement/together.h"

namespace lockstep {

Replica::Replica(const Settings& run_settings, Task& run_task, Compute& own_compute)
    : settings(run_settings),
      task(run_task),
      interfaces(task),
      compute(own_compute),
      model(task.tensors(), compute.device(),
            interfaces.script != nullptr ? interfaces.script->unproven_buffers() : std::vector<std::string>{}),
      watch(model, compute.kernels(), interfaces.script),
      accumulator(settings.exact ? make_fixed_point_accumulator(compute.kernels(), counters)
                                 : make_float_accumulator(compute.kernels())),
      updater(interfaces.updater != nullptr ? interfaces.updater->make_updater(settings, model, compute.kernels())
                                            : make_fused_updater(settings, model, compute.kernels())),
      loss_scale(needs_loss_scale(settings.precision, compute.device().type(), model.is_recurrent()) ||
                     model.trains_fp16_weights(),
                 counters) {
  if (interfaces.script != nullptr) compute.charge(interfaces.script->uncounted_bytes());
  fill_registry();
  first_layout = registry.layout_hash();
  clock.follow(make_card_timer(compute.kernels()));
}

void Replica::fill_registry() {
  updater->init_missing_state();
  registry = {};
  registry.add(counters);
  model.register_in(registry);
  updater->register_in(registry);
  if (interfaces.script != nullptr) registry.add("script", interfaces.script->own_state(), Placement::kRankZero);
}

void Replica::thaw(const std::set<std::string>& names) {
  if (model.thaw(names)) fill_registry();
}

void Replica::thaw_together(HostValues& host, const std::set<std::string>& names) {
  std::vector<std::string> mine;
  std::ranges::set_union(model.thawed(), names, std::back_inserter(mine));
  std::set<std::string> all;
  for (const auto& theirs : all_gather_strings(host, mine)) all.insert(theirs.begin(), theirs.end());
  if (!all.empty()) together(host, [&] { thaw(all); });
}

}  // namespace lockstep
