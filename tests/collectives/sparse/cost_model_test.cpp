#include "collectives/sparse/cost_model.h"

#include <gtest/gtest.h>

#include <vector>

#include "tests/collectives/sparse/gradients.h"

namespace lockstep {
namespace {

using enum SparseScheme;
using Ids = std::vector<std::int64_t>;

TEST(CostModel, ChoosesByBytesUntilLatencyMatters) {
  const SparseLoad load{.table = {1'000'000, 126}, .ranks = 8, .most_rows = 20'000, .union_rows = 80'000};
  EXPECT_EQ(sparse_cost(kAllGather, load).bytes, 7 * 20'000 * 512);
  EXPECT_EQ(sparse_cost(kHashedOwners, load).bytes, 7 * 100'000 * 512 / 8);
  EXPECT_EQ(sparse_cost(kDense, load).bytes, 1.75 * 1'000'000 * 508);
  EXPECT_EQ(ring_cost(1000, 4).seconds({.latency_seconds = 1, .bytes_per_second = 100}), 6 + 15);
  EXPECT_EQ(choose_scheme(load, kEthernet), kHashedOwners);
  EXPECT_EQ(choose_scheme(load, Link{}), kHashedOwners);
  EXPECT_EQ(choose_scheme(load, {.latency_seconds = 1, .bytes_per_second = 1e9}), kAllGather);
  EXPECT_EQ(choose_scheme({load.table, 2, 20'000, 20'000}, Link{0, 1e9}), kAllGather);
}

TEST(UnionEstimator, StartsFromIndependentRanksAndThenFollowsTheTruth) {
  UnionEstimator estimator{1000};
  EXPECT_DOUBLE_EQ(estimator.estimate(Ids{500, 0, 500}), 750);
  estimator.learn(600);
  EXPECT_DOUBLE_EQ(estimator.estimate(Ids{0, 0, 0}), 0);
  estimator.learn(0);
  EXPECT_DOUBLE_EQ(estimator.estimate(Ids{500, 500, 0}), 600);
  EXPECT_DOUBLE_EQ(estimator.estimate(Ids{100, 0, 0}), 100);
}

}  // namespace
}  // namespace lockstep
