#include <CLI/CLI.hpp>
#include <algorithm>
#include <filesystem>

#include "base/console.h"
#include "base/error.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/exec.h"
#include "cli/flags.h"
#include "cli/local_job.h"
#include "coordinator/server.h"
#include "worker/hardware/gpus.h"

namespace lockstep {

int run_command(std::span<const std::string> arguments) {
  CLI::App app{"Starts a job on this host, without MPI.", "lockstep run"};
  int workers = 0;
  std::string program = programs_folder() / "worker";
  app.add_option("-n,--workers", workers, "How many workers (default: one a GPU, else one)")
      ->check(CLI::Range(1, kMostWorkers));
  app.add_option("--program", program, "What to start (default: the worker next to this program)")->type_name("PATH");
  int max_restarts = 3;
  app.add_option("--max-restarts", max_restarts, "How many lost workers to start again, in a job with --min-workers")
      ->check(CLI::NonNegativeNumber)
      ->capture_default_str();
  app.footer(
      "All other arguments, and all after --, go to each worker. See worker --help.\n"
      "If the first of them ends in .py, each worker is that script, run by $LOCKSTEP_PYTHON or else python3.");
  app.allow_extras();

  const auto divider = std::ranges::find(arguments, "--");
  if (!parse_arguments(app, {arguments.begin(), divider})) return app.exit(CLI::CallForHelp{});
  std::vector<std::string> command = app.remaining();
  if (app.count("--program") == 0 && !command.empty() && command.front().ends_with(".py")) {
    program = python_program();
    if (!std::filesystem::exists(command.front()))
      throw InputError{text("there is no script ", in_quotes(command.front()))};
  }
  command.insert(command.begin(), program);
  if (divider != arguments.end()) command.insert(command.end(), divider + 1, arguments.end());

  Console console;
  const HeldSignals signals;  // Before CUDA or gRPC starts a thread.
  if (workers == 0) workers = std::max(1, static_cast<int>(system_gpus()->visible().size()));
  return run_local_job({command, workers, max_restarts}, signals, console);
}

}  // namespace lockstep
