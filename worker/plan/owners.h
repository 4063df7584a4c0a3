// Which workers hold each shard. Pure, so all ranks agree without communicating.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace lockstep {

// By shard, the ranks that hold it. The first is its primary, which saves it and counts it in the gradient's norm.
using Owners = std::vector<std::vector<int>>;

inline constexpr int kLeaving = -1;  // In place of a rank's host: it is to hold nothing.

// A power of two with eight or more for each worker, so that nobody holds more than an eighth above the mean.
int shard_count_for(int workers);

std::vector<int> number_hosts(std::span<const std::string> host_of_rank);

// Gives each shard `copies` owners, with even loads, and keeps as many of `holders` as that allows. A shard's owners
// are on different hosts, unless one host has more than half of the workers.
Owners assign_owners(const Owners& holders, std::span<const int> host_of_rank, int copies);

// Reorders each shard's owners, so that all ranks are the primary of about as many shards.
Owners with_even_primaries(Owners owners, int ranks);

struct ShardMove {
  int shard = 0;
  int from = 0;
  int to = 0;
};

// Copies that bring `now` nearer to `wanted`, in which each rank sends and receives at most one shard. Shards that have
// too few copies come first.
std::vector<ShardMove> next_moves(const Owners& now, const Owners& wanted, int ranks);

// Drops holders that are not wanted, from the shards that have more than they need.
Owners without_surplus(Owners now, const Owners& wanted);

}  // namespace lockstep
