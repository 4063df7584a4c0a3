// Saves the shards of a job that cannot go on. The survivors may be unable to talk, so they meet in the run's folder.
// A shard's file is named after its version, so it cannot replace one of another state, and needs no lock.
#pragma once

#include "base/clock.h"
#include "worker/shards/sharded_state.h"

namespace lockstep {

struct ShardRescue {
  bool has_step = false;      // Whether this worker has the replicated state of its shards' step.
  bool step_is_open = false;  // See Replica::step_is_open.
  Seconds timeout;
};

enum class ShardRescueOutcome : std::uint8_t {
  kComplete,  // Every shard is on disk, and this worker may write the checkpoint that names them.
  kLeftToOthers,
  kIncomplete,
};

// Throws std::system_error.
ShardRescueOutcome rescue_shards(ShardedState& state, const ShardRescue& rescue);

}  // namespace lockstep
