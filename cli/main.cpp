#include <algorithm>
#include <array>
#include <iomanip>
#include <iostream>
#include <span>
#include <string>
#include <vector>

#include "base/console.h"
#include "base/error.h"
#include "base/text.h"
#include "cli/commands.h"
#include "worker/connect/probe_child.h"

namespace lockstep {
namespace {

struct Subcommand {
  std::string_view name;
  std::string_view summary;
  int (*run)(std::span<const std::string> arguments);  // Those after its name. Returns the exit status.
};

constexpr std::array kSubcommands{
    Subcommand{"run", "Start a job on this host, without MPI", run_command},
    Subcommand{"status", "Show how a job is doing, and what bounds it", status_command},
    Subcommand{"doctor", "Check the hosts and the paths between them, alone or under any launcher", doctor_command},
    Subcommand{"accept", "Try Lockstep on this host's cards or CPUs, beside plain PyTorch", accept_command},
    Subcommand{"predict", "Apply the model of a run to files, text or users", predict_command},
    Subcommand{"bench", "Time a collective, under any launcher", bench_command},
};

void print_help(std::ostream& out) {
  out << "Usage: lockstep COMMAND [ARGUMENTS...]\n\nCommands:\n";
  for (const Subcommand& command : kSubcommands) {
    out << "  " << std::left << std::setw(10) << command.name << command.summary << '\n';
  }
  out << "\nOptions:\n  -h, --help  Print this; each command has a --help of its own\n  --version   Print the "
         "version\n";
}

int dispatch(std::span<const std::string> arguments) {
  if (arguments.empty()) {
    print_help(std::cerr);
    return kExitBadInput;
  }
  const std::string& name = arguments.front();
  if (name == "--help" || name == "-h") {
    print_help(std::cout);
    return kExitFinished;
  }
  if (name == "--version") {
    std::cout << "lockstep " LOCKSTEP_VERSION "\n";
    return kExitFinished;
  }
  if (name == "probe") serve_as_probe(*system_gpus());  // Workers start it; people do not.
  const auto* const command = std::ranges::find(kSubcommands, name, &Subcommand::name);
  if (command == kSubcommands.end())
    throw InputError{text("there is no command ", in_quotes(name), ". See lockstep --help.")};
  return command->run(arguments.subspan(1));
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  try {
    return lockstep::dispatch(std::vector<std::string>{argv + 1, argv + argc});
  } catch (const lockstep::InputError& error) {
    lockstep::Console{}.error(error.what());
    return lockstep::kExitBadInput;
  } catch (const std::exception& error) {
    lockstep::Console{}.error(error.what());
    return lockstep::kExitFailed;
  }
}
