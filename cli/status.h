#pragma once

#include <span>
#include <string>

namespace lockstep {

// `lockstep status`. Returns the exit status; throws InputError.
int status_command(std::span<const std::string> arguments);

}  // namespace lockstep
