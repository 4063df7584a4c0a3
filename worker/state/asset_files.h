// A task's assets in its run's folder: the texts in assets.json, and any tensors in assets.safetensors.
#pragma once

#include <filesystem>

#include "worker/task/assets.h"

namespace lockstep {

// Writes nothing if `source` is null. Throws InputError.
void write_assets(const AssetSource* source, const std::filesystem::path& folder);

bool has_assets(const std::filesystem::path& folder);

// Empty if the folder has none. Throws InputError.
Assets read_assets(const std::filesystem::path& folder);

}  // namespace lockstep
