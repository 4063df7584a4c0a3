// --init: starts a new run from weights in a file.
#pragma once

#include <filesystem>
#include <span>

#include "base/log.h"
#include "worker/state/registry.h"
#include "worker/task/assets.h"

namespace lockstep {

// Fills each tensor that the file (weights or a checkpoint) has under the same name and shape, and logs the others. If
// the file lies in its run's folder, rows that stand for ids, classes or letters are matched by those names. `assets`
// may be null. Throws InputError if no tensor fits.
void load_initial_weights(const AssetSource* assets, std::span<const NamedTensor> state_dict,
                          const std::filesystem::path& path, Log& log);

}  // namespace lockstep
