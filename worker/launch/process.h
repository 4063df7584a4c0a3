// What the system knows of this process and of the launcher above it.
#pragma once

#include <sys/types.h>

#include <optional>
#include <span>
#include <string>

#include "worker/launch/launcher.h"

namespace lockstep {

Environment read_environment();

std::string shell_words(std::span<const std::string> words);  // Quoted where a shell needs it.
std::string own_command_line();

// The mpirun that started this process. None on a host where only mpirun's daemon runs.
std::optional<pid_t> mpirun_ancestor();

bool reports_to_terminal(pid_t process);  // Whether its standard error is a terminal.

}  // namespace lockstep
