#pragma once

#include <span>
#include <string>

#include "base/log.h"
#include "cli/held_signals.h"

namespace lockstep {

// Runs `command` as each rank of a job, with the coordinator in this process, and passes signals on. Returns when all
// have ended, with the gravest of their statuses: 2, then 1, then 75, then 0.
int run_local_job(std::span<const std::string> command, int workers, const HeldSignals& signals, Log& log);

}  // namespace lockstep
