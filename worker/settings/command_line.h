#pragma once

#include <optional>
#include <set>
#include <span>
#include <string>

#include "worker/settings/settings.h"

namespace lockstep {

struct Command {
  Settings settings;
  std::set<std::string> given;          // The keys that a flag or the job file set.
  std::optional<std::string> printout;  // For --help and --version: print it and finish.
  std::string job_file;                 // The one that was read, if any.
};

// The model's defaults, overridden by the job file (the one named, else ./lockstep.toml if there is one), overridden by
// flags. `arguments` excludes the program's name. The first model is the default. Throws InputError.
Command parse_command_line(std::span<const std::string> arguments, std::span<const ModelInfo> models);

}  // namespace lockstep
