// Which card and cores each rank takes. Each rank picks its own seat; then all judge all seats alike, so that they
// reach one verdict.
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
  std::string problem;                 // Empty if there is none.
  std::vector<std::string> gpu_uuids;  // Of the cards that the rank sees.
  int gpu = -1;                        // Negative for the CPU.
  TransportChoice transport = TransportChoice::kAuto;
  CoreAllowance allowance;
  std::string nccl_host;  // NCCL_HOSTID. Ranks that differ in it may share a card, as NCCL takes them for two hosts.

  [[nodiscard]] std::string encode() const;
  static Allocation decode(const std::string& encoded);
};

// The card for this rank, if any. Throws InputError.
std::optional<int> choose_gpu(const Settings& settings, int local_rank, int visible_gpus);

// Each distinct one of the ranks' problems once, with the ranks that have it unless all do. Empty strings are none.
std::vector<std::string> distinct_problems(std::span<const std::string> by_rank);

// Throws InputError if any rank has a problem, or if the seats do not go together.
void check_seats(std::span<const Allocation> seats);

int share_of_cores(std::span<const Allocation> seats, int rank);

// What to say if visible cards stay idle. `command` is this process's command line, and `under_lockstep_run` picks the
// launcher to suggest.
std::optional<std::string> advice_on_idle_gpus(std::span<const Allocation> seats, const std::string& command,
                                               bool under_lockstep_run);

}  // namespace lockstep
