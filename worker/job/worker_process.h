// The inside of run_worker(), for a process that keeps its launch from one job to the next.
#pragma once

#include "base/console.h"
#include "worker/job/worker.h"
#include "worker/membership/launch.h"
#include "worker/run/stop_signals.h"
#include "worker/settings/command_line.h"

namespace lockstep {

struct WorkerProcess {
  StopSignals& signals;
  Console& console;
  Launch& launch;
};

using CommandReader = std::function<Command(std::span<const ModelInfo>)>;  // Throws InputError.

// Returns the exit status, having said what went wrong. What it throws happened before the job began, and is untold.
int run_job(const CommandReader& read_command, std::span<const ModelEntry> models, const WorkerProcess& process);

}  // namespace lockstep
