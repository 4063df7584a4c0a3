#include "cli/predict.h"

#include <unistd.h>

#include <filesystem>
#include <vector>

#include "base/error.h"
#include "base/text.h"

namespace lockstep {

int predict_command(std::span<const std::string> arguments) {
  std::string program = std::filesystem::read_symlink("/proc/self/exe").replace_filename("lockstep-predict");
  std::vector<std::string> owned{arguments.begin(), arguments.end()};
  std::vector<char*> argv{program.data()};
  for (std::string& argument : owned) argv.push_back(argument.data());
  argv.push_back(nullptr);
  ::execv(program.c_str(), argv.data());
  const std::string cause = std::generic_category().message(errno);
  throw InputError{text("cannot start ", in_quotes(program), ": ", cause, ". Keep it in the folder of lockstep")};
}

}  // namespace lockstep
