#pragma once

#include <span>
#include <string>

namespace lockstep {

// `lockstep run`. Returns the job's exit status.
int run_command(std::span<const std::string> arguments);

}  // namespace lockstep
