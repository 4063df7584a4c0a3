// What --shard does with a model's tensors, and what it could do for a model that does not fit.
#pragma once

#include "worker/settings/settings.h"
#include "worker/task/task.h"

namespace lockstep {

// Makes a parameter of each table that is not to be sharded, and leaves only the others in `tables`. Throws InputError.
ModelTensors place_tables(ModelTensors tensors, const Settings& settings, c10::Device device);

// A sentence, with a leading space, that names the --shard under which the state would fit. Empty if none helps.
std::string advise_on_sharding(const ModelTensors& tensors, const Settings& settings, int workers,
                               bool has_built_in_optimizer);

}  // namespace lockstep
