#include "cli/accept.h"

#include "cli/exec.h"

namespace lockstep {

int accept_command(std::span<const std::string> arguments) {
  ::setenv("LOCKSTEP_PROGRAMS", programs_folder().c_str(), /*replace=*/1);
  exec({python_program(), "-m", "lockstep.accept"}, arguments,
       "Set LOCKSTEP_PYTHON to the interpreter that has the package lockstep");
}

}  // namespace lockstep
