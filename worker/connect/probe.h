// Runs the start-up test over NCCL in a child of each worker. NCCL reads its settings once in a process, so a worker
// may touch it only when it knows which settings work. And a child that hangs in the driver, or crashes, can be left
// behind.
#pragma once

#include "collectives/startup/fallback.h"
#include "worker/connect/probe_process.h"
#include "worker/connect/probe_protocol.h"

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

// A collective, with the same result on all ranks. `hosts` are the ranks'.
ProbeResult run_probe(ProbeProcess& child, const ProbeOrders& orders, Bootstrap& bootstrap, const ProbeLimits& limits,
                      std::span<const std::string> hosts);

}  // namespace lockstep
