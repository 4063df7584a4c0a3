// Settings come in layers: a model's defaults, then the job file, then the flags.
#pragma once

#include <filesystem>
#include <span>

#include "worker/settings/settings.h"

namespace lockstep {

struct Assignment {
  std::string key;  // With dashes.
  std::string value;
  std::string place;  // File and line. Empty for a flag.
};

struct Layer {
  std::vector<Assignment> assignments;
  std::filesystem::path folder;  // What its relative paths start from.
};

struct LayeredSettings {
  Settings settings;
  std::map<std::string, Assignment> given;  // By key: the assignment that won.
};

// Later layers win. Checks each value by itself. These all throw InputError.
LayeredSettings apply_layers(std::span<const Layer> layers, std::span<const ModelInfo> models);

// Refuses settings that contradict each other. A default gives way to what the user asked for.
void settle_combinations(LayeredSettings& layered);

// `assignment.key` is no setting of any model: says which one may have been meant.
[[noreturn]] void refuse_unknown(const Assignment& assignment, std::span<const ModelInfo> models);

}  // namespace lockstep
