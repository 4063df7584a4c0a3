#pragma once

#include <span>
#include <string>

namespace lockstep {

// `lockstep bench`: times a collective among the ranks of whatever launcher started it. Returns the exit status.
int bench_command(std::span<const std::string> arguments);

}  // namespace lockstep
