// A run's assets.json: {"lockstep.format": 1, "texts": {NAME: [TEXT, ...], ...}}.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace lockstep {

using AssetTexts = std::map<std::string, std::vector<std::string>>;

// Throws InputError rather than replace a file that is someone else's, or std::system_error.
void write_asset_texts(const std::filesystem::path& path, const AssetTexts& texts);

// Throws InputError if it is damaged, or of a newer format.
AssetTexts read_asset_texts(const std::filesystem::path& path);

}  // namespace lockstep
