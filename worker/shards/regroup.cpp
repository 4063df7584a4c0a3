#include "worker/shards/regroup.h"

#include "worker/agreement/string_lists.h"
#include "worker/shards/shard_group.h"

namespace lockstep {

bool align_shards(ShardedState& state, const Communicator& communicator, HostValues& host,
                  const ShardRegrouping& regrouping) {
  // Shards get their stamp only once they are loaded. Those of another step are no use with the replicated state.
  const bool has_version = !state.version().stamp.empty() && state.version().step == regrouping.step;
  const std::vector<std::string> mine{std::to_string(has_version ? state.count() : 0), state.version().stamp,
                                      state.last_update().encode()};
  const std::vector<std::string> sources = unpack_strings(host.broadcast(pack_strings(mine), regrouping.source));
  const int count = std::stoi(sources.at(0));
  if (count == 0) return false;
  const ShardVersion version{regrouping.step, sources.at(1)};
  const ShardUpdate update = ShardUpdate::decode(sources.at(2));
  if (regrouping.may_keep && state.pending() == version) {
    regrouping.before_rolling_forward();
    state.commit(update);
  }
  if (!regrouping.may_keep || state.version() != version) state.reset(count, version, update);
  state.forget_pending();
  return std::ranges::none_of(gather_holders(state, communicator, host), &std::vector<int>::empty);
}

}  // namespace lockstep
