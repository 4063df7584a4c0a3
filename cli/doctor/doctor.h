#pragma once

#include <span>
#include <string>

namespace lockstep {

// `lockstep doctor`. Returns 1 if it finds a problem.
int doctor_command(std::span<const std::string> arguments);

}  // namespace lockstep
