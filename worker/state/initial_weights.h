// --init: a new run's weights, from a file of another's.
#pragma once

#include <filesystem>
#include <span>

#include "base/log.h"
#include "worker/state/registry.h"
#include "worker/task/task.h"

namespace lockstep {

// Fills the tensors that a file of weights, or a checkpoint, has by name and shape, and names the rest. Rows that stand
// for ids, classes or letters go by those, if the file lies in its run's folder. Throws InputError if nothing fits.
void load_initial_weights(const Task& task, std::span<const NamedTensor> state_dict, const std::filesystem::path& path,
                          Log& log);

}  // namespace lockstep
