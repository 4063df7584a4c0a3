// The subcommands of `lockstep`. Each takes the arguments after its name, returns the exit status, and may throw
// InputError. main.cpp lists them.
#pragma once

#include <span>
#include <string>

namespace lockstep {

int run_command(std::span<const std::string> arguments);
int status_command(std::span<const std::string> arguments);
int doctor_command(std::span<const std::string> arguments);  // Returns 1 if it finds a problem.
int accept_command(std::span<const std::string> arguments);
int predict_command(std::span<const std::string> arguments);
int bench_command(std::span<const std::string> arguments);

}  // namespace lockstep
