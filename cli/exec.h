// Helpers for the commands that start another program.
#pragma once

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <span>
#include <string>
#include <system_error>
#include <vector>

#include "base/error.h"
#include "base/text.h"

namespace lockstep {

inline std::filesystem::path programs_folder() { return std::filesystem::read_symlink("/proc/self/exe").parent_path(); }

// An install may put the programs beside the interpreter that has the package, which need not be on the path.
inline std::string python_program() {
  if (const char* const named = std::getenv("LOCKSTEP_PYTHON")) return named;
  const std::filesystem::path beside = programs_folder() / "python3";
  return std::filesystem::exists(beside) ? beside.string() : "python3";
}

// Replaces this process by `command`, with `arguments` after it.
[[noreturn]] inline void exec(std::vector<std::string> command, std::span<const std::string> arguments,
                              std::string_view remedy) {
  command.insert(command.end(), arguments.begin(), arguments.end());
  std::vector<char*> argv(command.size() + 1);
  for (std::size_t at = 0; at < command.size(); ++at) argv[at] = command[at].data();
  ::execvp(argv.front(), argv.data());
  const std::string cause = std::generic_category().message(errno);
  throw InputError{text("cannot start ", in_quotes(command.front()), ": ", cause, ". ", remedy)};
}

}  // namespace lockstep
