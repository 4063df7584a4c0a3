#pragma once

#include <optional>

#include "worker/settings/layers.h"

namespace lockstep {

struct Flags {
  Layer layer;
  std::optional<std::string> job_file;
  bool help = false;
  bool version = false;
};

// Knows every model's options, as the model may be named only in the job file. Throws InputError.
Flags parse_flags(std::span<const std::string> arguments, std::span<const ModelInfo> models);

std::string help_text(std::span<const ModelInfo> models, const Settings& defaults);

}  // namespace lockstep
