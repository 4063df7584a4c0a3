#pragma once

#include <filesystem>

#include "zoo/common/predictor.h"

namespace lockstep {

// Writes nothing, so the folder may be read-only or in use by a job. `weights` is "best", a file, or empty for the
// run's latest weights. Throws InputError.
std::unique_ptr<SavedRun> open_run(const std::filesystem::path& folder, const std::string& weights,
                                   std::span<const ModelInfo> models, Log& log);

}  // namespace lockstep
