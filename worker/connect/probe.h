// Runs the start-up test over NCCL in a child of each worker. NCCL reads its settings once in a process, so a worker
// may use it only when it knows which settings work. A child that crashes or hangs in the driver can be abandoned.
#pragma once

#include "collectives/startup/fallback.h"
#include "worker/connect/probe_process.h"

namespace lockstep {

struct ProbeLimits {
  Seconds start;  // Until NCCL has connected.
  Seconds call;   // For each call of the test.
  const AbortSignal* abort = nullptr;
};

struct ProbeResult {
  std::optional<std::string> why_not_run;  // Some rank's child could not even try.
  Complaint complaint;
};

// Collective, with the same result on all ranks. The child adds `variables` to its environment. `hosts` is by rank.
ProbeResult run_probe(ProbeProcess& child, int gpu, const Environment& variables, Bootstrap& bootstrap,
                      const ProbeLimits& limits, std::span<const std::string> hosts);

}  // namespace lockstep
