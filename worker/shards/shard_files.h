// A sharded run's files. Owners write their shards side by side, and the checkpoint that names them comes last. Every
// worker must therefore see the run's folder.
#pragma once

#include "worker/shards/shard_group.h"
#include "worker/state/checkpoint/checkpoint_store.h"
#include "worker/task/assets.h"

namespace lockstep {

std::filesystem::path shard_folder(const Settings& settings, const ShardVersion& version, int count);
inline std::filesystem::path shard_folder(const ShardedState& state) {
  return shard_folder(state.settings(), state.version(), state.count());
}

// `with_weights` is for a step that is still open, when only the owners have the dense weights.
void write_shard(const ShardedState& state, int shard, bool with_weights);

// Collective. Throws AgreedFailure.
void write_shards(const ShardedState& state, const ShardGroup& group, HostValues& host, int rank, bool with_weights);

// Collective. On rank 0 it calls `choose`, which calls its argument for each candidate with shards. The ranks share the
// work of checking those. Throws AgreedFailure.
void verify_shards_together(const Settings& settings, const Communicator& communicator, HostValues& host,
                            const std::function<void(const ShardVerifier&)>& choose);

// Fills the shards that `state` holds from a checkpoint, which any number of workers may have written, sharded or not.
// Throws InputError.
void load_shards(ShardedState& state, const Checkpoint& checkpoint);

// Opens --init, which may then be moved. The result gives the tables of a new run its rows, or else those that they
// bring. Both throw InputError.
std::function<void()> open_initial_rows(ShardedState& state, const AssetSource* assets);

}  // namespace lockstep
