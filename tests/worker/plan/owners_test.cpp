#include "worker/plan/owners.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "base/random.h"

namespace lockstep {
namespace {

std::vector<int> loads_of(const Owners& owners, std::size_t ranks, std::size_t places = 2) {
  std::vector<int> loads(ranks);
  for (const std::vector<int>& each : owners) {
    for (std::size_t at = 0; at < std::min(places, each.size()); ++at) ++loads[each[at]];
  }
  return loads;
}

void expect_even_and_apart(const Owners& owners, const std::vector<int>& hosts, int copies) {
  const auto ranks = static_cast<int>(hosts.size());
  copies = std::min(copies, ranks);
  const bool can_be_apart =
      std::ranges::all_of(hosts, [&](int host) { return 2 * std::ranges::count(hosts, host) <= ranks; });
  for (const std::vector<int>& each : owners) {
    ASSERT_EQ(std::set(each.begin(), each.end()).size(), copies);
    if (copies == 2 && can_be_apart) {
      ASSERT_NE(hosts[each[0]], hosts[each[1]]) << testing::PrintToString(hosts);
    }
  }
  const double mean = static_cast<double>(owners.size()) * copies / ranks;
  ASSERT_LE(std::ranges::max(loads_of(owners, ranks)), std::max(1.15 * mean, mean + 1))
      << testing::PrintToString(hosts);
}

// Returns how many shards were copied.
int move_until_settled(Owners& now, const Owners& wanted, int ranks) {
  int moved = 0;
  now = without_surplus(now, wanted);
  for (std::vector<ShardMove> moves; !(moves = next_moves(now, wanted, ranks)).empty();) {
    std::set<int> senders;
    std::set<int> receivers;
    for (const auto& [shard, from, to] : moves) {
      EXPECT_TRUE(senders.insert(from).second && receivers.insert(to).second);
      EXPECT_EQ(std::ranges::count(now[shard], from), 1);
      now[shard].push_back(to);
      ++moved;
    }
    now = without_surplus(now, wanted);
  }
  return moved;
}

TEST(Owners, StayEvenAndOnTwoHostsAsWorkersComeAndGo) {
  Random random{1};
  for (int trial = 0; trial < 300; ++trial) {
    const int copies = 1 + (trial % 2);
    const std::int64_t host_count = 1 + random.below(5);
    std::vector<int> hosts(2 + random.below(14));
    for (int& host : hosts) host = static_cast<int>(random.below(host_count));
    Owners owners = assign_owners(Owners(shard_count_for(static_cast<int>(hosts.size()))), hosts, copies);
    expect_even_and_apart(owners, hosts, copies);
    for (int change = 0; change < 6; ++change) {
      if (copies == 2 && hosts.size() > 2 && change % 2 == 0) {
        hosts.pop_back();
        for (std::vector<int>& each : owners) std::erase(each, hosts.size());
      } else {
        hosts.push_back(static_cast<int>(random.below(host_count)));
      }
      move_until_settled(owners, assign_owners(owners, hosts, copies), static_cast<int>(hosts.size()));
      expect_even_and_apart(owners, hosts, copies);
    }
  }
}

TEST(Owners, OnlyTheLostCopiesAndTheNewcomersShareMove) {
  for (const std::vector<int>& hosts : {std::vector(8, 0), std::vector{0, 0, 1, 1, 2, 2, 3, 3}}) {
    Owners owners = assign_owners(Owners(64), hosts, 2);
    EXPECT_EQ(move_until_settled(owners, assign_owners(owners, hosts, 2), 8), 0);
    EXPECT_LE(std::ranges::max(loads_of(with_even_primaries(owners, 8), 8, 1)), 9);
    for (std::vector<int>& each : owners) std::erase(each, 7);
    EXPECT_LE(move_until_settled(owners, assign_owners(owners, std::span{hosts}.first(7), 2), 7), 20);
    EXPECT_LE(move_until_settled(owners, assign_owners(owners, hosts, 2), 8), 20);
  }
}

TEST(Owners, AWorkerThatLeavesGetsNothing) {
  const Owners owners = assign_owners(Owners(32), std::vector{0, 1, 2}, 1);
  EXPECT_EQ(loads_of(assign_owners(owners, std::vector{0, kLeaving, 2}, 1), 3), (std::vector{16, 0, 16}));
}

}  // namespace
}  // namespace lockstep
