// The body of run_worker(), for a process such as a Python script that may run several jobs under one launch.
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

// Reports any error and returns the exit status. It throws only before the job begins; the caller reports that.
int run_job(const CommandReader& read_command, std::span<const ModelEntry> models, const WorkerProcess& process);

}  // namespace lockstep
