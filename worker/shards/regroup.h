// Brings the shards of a new group's workers to one version.
#pragma once

#include "collectives/host_values.h"
#include "worker/shards/sharded_state.h"

namespace lockstep {

struct ShardRegrouping {
  int source = 0;         // The rank whose replicated state is the newest.
  std::int64_t step = 0;  // Of that state.
  bool may_keep = true;   // False if this rank's shards cannot be trusted, whatever their version.
  std::function<void()> before_rolling_forward;
};

// Collective. A worker that missed the end of the source's last step makes it now, and one with any other version drops
// its shards. Returns whether every shard still has a holder.
bool align_shards(ShardedState& state, const Communicator& communicator, HostValues& host,
                  const ShardRegrouping& regrouping);

}  // namespace lockstep
