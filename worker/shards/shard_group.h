// Who holds each shard in the present group, and the collectives over whole shards.
#pragma once

#include "base/log.h"
#include "worker/plan/owners.h"
#include "worker/shards/parcels.h"
#include "worker/shards/sharded_state.h"

namespace lockstep {

Owners gather_holders(const ShardedState& state, const Communicator& communicator, HostValues& host);  // Collective.
std::string draw_stamp(const Communicator& communicator, HostValues& host);                            // Collective.

// Gives this rank its shards of a run that has none yet, in their first state.
void take_first_shards(ShardedState& state, std::span<const int> host_of_rank, int rank);

class ShardGroup {
 public:
  // Collective, as is all that is not const. Each shard has a holder, and all are of one version.
  ShardGroup(ShardedState& state, Communicator& communicator, HostValues& host, std::vector<int> host_of_rank,
             Log& log);

  [[nodiscard]] const Owners& owners() const { return owners_; }
  [[nodiscard]] bool is_primary(int shard) const { return owners_[shard].front() == communicator_.rank(); }
  [[nodiscard]] ParcelExchange& exchange() { return exchange_; }
  [[nodiscard]] const std::string& stamp() const { return stamp_; }
  [[nodiscard]] std::int64_t changes() const { return changes_; }  // Of the owners.

  // Restores lost copies and evens out the loads, by at most one shard for each worker, so that steps go on meanwhile.
  void move_some();
  void move_all_off(bool is_leaving);  // Before some ranks leave. Throws AgreedFailure if the others lack the room.

  // Fills each tensor, which is laid out as its dense parameter, from the primaries of its ranges.
  void gather(const std::vector<at::Tensor>& by_parameter);
  void gather_weights();
  std::vector<at::Tensor> gather_averages();

  void check_copies();  // Throws AgreedFailure if a shard's owners hold different bits.

 private:
  void aim_at(Owners wanted);
  void settle();
  void move(const std::vector<ShardMove>& moves);

  ShardedState& state_;
  Communicator& communicator_;
  HostValues& host_;
  std::vector<int> host_of_rank_;
  Log& log_;
  ParcelExchange exchange_{communicator_};
  std::string stamp_;
  Owners owners_;
  Owners wanted_;
  std::vector<ShardMove> next_moves_;
  std::int64_t changes_ = 0;
};

}  // namespace lockstep
