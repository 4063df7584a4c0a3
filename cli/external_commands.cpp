// The subcommands that replace this process by another program.
#include "cli/commands.h"
#include "cli/exec.h"

namespace lockstep {

// LOCKSTEP_PROGRAMS makes the Python module try the programs in this one's folder.
int accept_command(std::span<const std::string> arguments) {
  ::setenv("LOCKSTEP_PROGRAMS", programs_folder().c_str(), /*replace=*/1);
  exec({python_program(), "-m", "lockstep.accept"}, arguments,
       "Set LOCKSTEP_PYTHON to the interpreter that has the package lockstep");
}

// The models are in a separate program, so that no other command waits for LibTorch to load.
int predict_command(std::span<const std::string> arguments) {
  exec({programs_folder() / "lockstep-predict"}, arguments, "Keep it in the folder of lockstep");
}

}  // namespace lockstep
