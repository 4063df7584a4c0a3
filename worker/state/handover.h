// Brings every worker of a new group to the newest state that any of them holds.
#pragma once

#include <compare>

#include "collectives/host_values.h"
#include "worker/state/registry.h"

namespace lockstep {

// How far a worker's copy of the state has come. Equal versions mean equal states, and the greater one is newer.
struct StateVersion {
  std::int64_t valid = 0;  // Zero if the worker has no state, or one that cannot be trusted.
  std::int64_t step = 0;
  std::int64_t closed = 0;  // Zero while that step is open: see Replica::step_is_open.
  std::int64_t evaluated_at = 0;
  std::int64_t finished_at = 0;

  auto operator<=>(const StateVersion&) const = default;
};

struct Handover {
  bool from_folder = false;  // No worker has a state, so rank 0 first reads one from the run's folder.
  int source = 0;
  std::vector<std::vector<int>> rounds;  // The ranks that receive in each round.
};

// Collective. Returns every rank's version, by rank.
std::vector<StateVersion> gather_versions(HostValues& host, const Communicator& communicator, const StateVersion& mine);

// Losing the source in mid-copy leaves its receivers half overwritten. So if it holds the only newest copy, one worker
// with an older state receives last, and stays a fallback until then.
Handover plan_handover(std::span<const StateVersion> by_rank);

// Collective. Copies the state of `source` to `receivers`, and leaves that of other ranks alone. `compute` is the queue
// in which the tensors are written.
void hand_over(const Registry& registry, Communicator& communicator, Device& compute, int source,
               std::span<const int> receivers);

}  // namespace lockstep
