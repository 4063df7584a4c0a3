#pragma once

#include "worker/settings/command_line.h"

namespace lockstep {

struct FitRequest {
  std::map<std::string, std::string> keywords;  // Spelled as in a job file.
  std::vector<std::string> arguments;           // A command line as `worker` takes it.
  bool own_optimizer = false;
  bool has_tables = false;
};

// Flags override the job file, if the arguments name one, and that overrides the keywords. Throws InputError.
Command read_fit_command(const FitRequest& request, std::span<const ModelInfo> models);

}  // namespace lockstep
