#pragma once

#include <filesystem>
#include <memory>
#include <span>

#include "base/log.h"
#include "zoo/common/saved_run.h"

namespace lockstep {

// Only reads, so the folder may be read-only or in use by a job. `weights` is "best", a file, or empty for the last
// that the run has. Throws InputError.
std::unique_ptr<SavedRun> open_run(const std::filesystem::path& folder, const std::string& weights,
                                   std::span<const ModelInfo> models, Log& log);

}  // namespace lockstep
