// Which GPU and cores each rank takes. Each rank chooses its own; then every rank checks all the choices, so that all
// reach the same conclusion.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "worker/hardware/cores.h"
#include "worker/hardware/gpus.h"
#include "worker/settings/settings.h"

namespace lockstep {

struct Allocation {
  std::string host;
  std::string problem;                 // Why the rank cannot run; empty if it can.
  std::vector<std::string> gpu_uuids;  // The GPUs that the rank sees.
  int gpu = -1;                        // Negative for the CPU.
  TransportChoice transport = TransportChoice::kAuto;
  CoreAllowance allowance;
  std::string nccl_host;  // NCCL_HOSTID. Ranks that differ in it may share a GPU, as NCCL takes them for two hosts.

  [[nodiscard]] std::string encode() const;
  static Allocation decode(const std::string& encoded);
};

// The GPU for this rank; none for the CPU. Throws InputError.
std::optional<int> choose_gpu(const Settings& settings, int local_rank, int visible_gpus);

// Lists each distinct problem once, with the ranks that have it unless all do. An empty string is no problem.
std::vector<std::string> distinct_problems(std::span<const std::string> by_rank);

// Throws InputError if any rank has a problem, or if the allocations conflict.
void check_allocations(std::span<const Allocation> allocations);

int share_of_cores(std::span<const Allocation> allocations, int rank);

// The warning to give if visible GPUs stay idle. `command` is this process's command line, and `under_lockstep_run`
// picks the launcher to suggest.
std::optional<std::string> advice_on_idle_gpus(std::span<const Allocation> allocations, const std::string& command,
                                               bool under_lockstep_run);

}  // namespace lockstep
