#pragma once

#include <string>
#include <vector>

#include "base/log.h"
#include "cli/held_signals.h"

namespace lockstep {

struct LocalJobOptions {
  std::vector<std::string> command;
  int workers = 1;
  int max_restarts = 0;  // For all workers together. Only a job with --min-workers restarts any.
};

// Starts the workers and their coordinator, passes signals on, and returns the worst of the workers' exit statuses. No
// worker outlives this process.
int run_local_job(const LocalJobOptions& options, const HeldSignals& signals, Log& log);

}  // namespace lockstep
