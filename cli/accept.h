#pragma once

#include <span>
#include <string>

namespace lockstep {

// Becomes `python -m lockstep.accept`, and has it try the programs in this one's folder.
int accept_command(std::span<const std::string> arguments);

}  // namespace lockstep
