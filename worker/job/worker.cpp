#include "worker/job/worker.h"

#include <algorithm>
#include <iostream>

#include "base/text.h"
#include "worker/agreement/together.h"
#include "worker/job/job.h"
#include "worker/job/torch_store.h"
#include "worker/job/worker_process.h"

namespace lockstep {
namespace {

// `job` is declared outside the try block, so that peers hear of an error and waits are aborted before it is destroyed.
int train(const Settings& settings, const ModelEntry& model, const WorkerProcess& process) {
  Member member{process.launch, settings, process.console};
  Job job{settings, model, member, process.console};
  const auto fail_together = [&](const std::string& message, ExitStatus status) {
    if (member.is_outside()) {
      process.console.error(message);
      member.fail(message);
      return status;
    }
    if (member.rank() == 0) process.console.error(message);
    job.record_failure(message);
    member.leave(status);
    return status;
  };
  try {
    return job.run(process.signals, process.launch.output_is_terminal());
  } catch (const AgreedFailure& failure) {
    const bool blocked_by_a_loss = failure.status() == kExitStopped;  // A dead host may hold the folder's lock.
    return fail_together(failure.what(), blocked_by_a_loss ? member.status_after_loss() : failure.status());
  } catch (const InputError& error) {
    return fail_together(error.what(), kExitBadInput);
  } catch (const std::exception& error) {
    process.console.error(text("rank ", member.rank(), " of ", member.size(), ": ", message_of(error)));
    job.record_failure(message_of(error));
    member.fail(message_of(error));
    return kExitFailed;
  }
}

}  // namespace

int run_job(const CommandReader& read_command, std::span<const ModelEntry> models, const WorkerProcess& process) {
  std::vector<ModelInfo> infos;
  for (const ModelEntry& model : models) infos.push_back(model.info);
  Command command;
  std::optional<std::string> problem;
  try {
    command = read_command(infos);
  } catch (const InputError& error) {
    problem = error.what();
  }
  if (!process.launch.agree_to_start(problem, process.console)) return kExitBadInput;
  if (command.printout) {
    if (process.launch.speaks_for_the_job()) std::cout << *command.printout << std::flush;
    return kExitFinished;
  }
  process.console.show_details(command.settings.verbose);
  if (!command.job_file.empty() && process.launch.speaks_for_the_job()) {
    process.console.info(text("Settings are from ", in_quotes(command.job_file), "."));
  }
  const ModelEntry& model = models[std::ranges::find(infos, command.settings.model, &ModelInfo::name) - infos.begin()];
  try {
    return train(command.settings, model, process);
  } catch (const InputError& error) {
    if (process.launch.speaks_for_the_job()) process.console.error(error.what());
    return kExitBadInput;
  }
}

int run_worker(int argc, const char* const* argv, std::span<const ModelEntry> models) {
  try {
    StopSignals signals;  // First: mpirun may forward SIGUSR1 at any time.
    Console console;
    Launch launch{LaunchOptions{.open_store = open_torch_store}};
    const std::vector<std::string> arguments{argv + 1, argv + argc};
    return run_job([&](std::span<const ModelInfo> infos) { return parse_command_line(arguments, infos); }, models,
                   {signals, console, launch});
  } catch (const std::exception& error) {
    const Problem problem = problem_of(error);
    Console{}.error(problem.message);
    return problem.status;
  }
}

}  // namespace lockstep
