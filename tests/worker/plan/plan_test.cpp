#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <numbers>
#include <set>

#include "base/random.h"
#include "worker/plan/permutation.h"
#include "worker/plan/planner.h"
#include "worker/plan/schedule.h"

namespace lockstep {
namespace {

using testing::ElementsAre;

std::vector<CostedSample> costing(const std::vector<double>& costs) {
  std::vector<CostedSample> samples;
  samples.reserve(costs.size());
  for (const double cost : costs) samples.push_back({{std::ssize(samples), 0}, cost});
  return samples;
}

std::vector<CostedSample> alike(std::size_t count) { return costing(std::vector(count, 1.0)); }

std::vector<std::int64_t> sizes_of(const std::vector<MicroBatch>& cut) {
  std::vector<std::int64_t> sizes;
  sizes.reserve(cut.size());
  for (const MicroBatch& micro_batch : cut) sizes.push_back(micro_batch.size());
  return sizes;
}

TEST(BatchPlan, EachEpochHasEachSampleOnceAndNoBatchBelowTheMinimum) {
  Random random{1};
  for (int trial = 0; trial < 200; ++trial) {
    const std::int64_t least = 1 + random.below(3);
    const BatchPlan plan{least + random.below(300), least + random.below(40), least, random.next()};
    const std::int64_t before = random.below(3) * plan.steps_per_epoch();
    std::multiset<std::int64_t> seen;
    for (std::int64_t step = 1; step <= plan.steps_per_epoch(); ++step) {
      const std::vector<Sample> samples = plan.samples_of(before + step);
      EXPECT_GE(std::ssize(samples), least);
      EXPECT_LT(std::ssize(samples), plan.batch + least);
      for (const Sample& sample : samples) seen.insert(sample.index);
    }
    ASSERT_EQ(std::ssize(seen), plan.samples);
    for (std::int64_t index = 0; const std::int64_t sample : seen) ASSERT_EQ(sample, index++);
  }
}

TEST(BatchPlan, OrderAndAugmentationChangeWithEpochAndSeed) {
  const BatchPlan plan{1000, 1000, 1, 7};
  const auto agreeing = [&](const std::vector<Sample>& other) {
    const std::vector<Sample> first = plan.samples_of(1);
    std::set<std::uint64_t> seeds;
    int same = 0;
    for (std::size_t at = 0; at < first.size(); ++at) {
      same += first[at].index == other[at].index ? 1 : 0;
      seeds.insert({first[at].seed, other[at].seed});
    }
    return same + 2000 - static_cast<int>(seeds.size());
  };
  EXPECT_EQ(agreeing(plan.samples_of(1)), 2000);
  EXPECT_LT(agreeing(plan.samples_of(2)), 8);
  EXPECT_LT(agreeing(BatchPlan{1000, 1000, 1, 8}.samples_of(1)), 8);
}

TEST(Permutation, IsUniform) {
  std::vector<int> landings(10);
  for (std::uint64_t seed = 0; seed < 10000; ++seed) ++landings[Permutation{10, seed}[3]];
  for (const int count : landings) EXPECT_NEAR(count, 1000, 120);
}

TEST(Split, HoldsOutTheShareAndKeepsOneToTrainOn) {
  const Split split = split_samples(100, 0.2, 3);
  std::set<std::int64_t> all{split.train.begin(), split.train.end()};
  all.insert(split.eval.begin(), split.eval.end());
  EXPECT_EQ(split.eval.size(), 20U);
  EXPECT_EQ(all.size(), 100U);
  EXPECT_EQ(split_samples(1, 0.9, 3).train.size(), 1U);
}

TEST(MicroBatches, AnyRuleCoversEachSampleOnceWithinItsLimits) {
  Random random{2};
  for (int trial = 0; trial < 1000; ++trial) {
    CutRule rule{.least = 1 + random.below(3), .ranks = std::vector<Capacity>(1 + random.below(9))};
    if (random.below(2) == 0) rule.fixed_size = rule.least + random.below(8);
    for (Capacity& rank : rule.ranks) rank = {0.05 + random.unit(), 10 + (100 * random.unit())};
    std::vector<double> costs(rule.least + random.below(70));
    for (double& cost : costs) cost = 1 + (trial % 2 * 9 * random.unit());

    std::set<std::int64_t> seen;
    for (const MicroBatch& part : cut_and_deal(costing(costs), rule)) {
      ASSERT_EQ(part.first, std::ssize(seen));
      ASSERT_GE(part.size(), rule.least);
      for (const Sample& sample : part.samples) ASSERT_TRUE(seen.insert(sample.index).second);
      if (rule.fixed_size == 0 && rule.least == 1) {
        ASSERT_LE(part.cost, rule.ranks.at(part.rank).cost_limit + 1e-6);
      }
    }
    ASSERT_EQ(seen.size(), costs.size());
  }
}

TEST(MicroBatches, SharesFollowSpeedAndMemory) {
  EXPECT_THAT(sizes_of(cut_and_deal(alike(128), {.ranks = {{}, {}, {}}})), ElementsAre(43, 43, 42));
  EXPECT_THAT(sizes_of(cut_and_deal(alike(120), {.ranks = {{1}, {0.5}}})), ElementsAre(80, 40));
  EXPECT_THAT(sizes_of(cut_and_deal(alike(40), {.ranks = {{}, {1, 8}}})), ElementsAre(20, 7, 7, 6));
  EXPECT_THAT(sizes_of(cut_and_deal(alike(5), {.least = 2, .ranks = {{}, {}, {}}})), ElementsAre(3, 2));
}

TEST(MicroBatches, FixedSizeGroupsSimilarCostsAndAssignsByCostAndSpeed) {
  const auto cut = cut_and_deal(costing({1, 9, 2, 8, 3, 3, 1}), {.fixed_size = 2, .least = 2, .ranks = {{}, {}}});
  ASSERT_THAT(sizes_of(cut), ElementsAre(2, 2, 3));
  EXPECT_THAT((std::vector{cut[0].cost, cut[1].cost, cut[2].cost}), ElementsAre(18, 6, 6));
  EXPECT_THAT((std::vector{cut[0].rank, cut[1].rank, cut[2].rank}), ElementsAre(0, 1, 1));

  const auto by_speed = cut_and_deal(alike(12), {.fixed_size = 1, .ranks = {{0.5}, {1}}});
  EXPECT_EQ(std::ranges::count(by_speed, 1, &MicroBatch::rank), 8);
}

TEST(Schedule, WarmsUpAndThenFollowsItsShape) {
  Settings settings{.lr = 2, .warmup = 0.1};
  EXPECT_DOUBLE_EQ(learning_rate(settings, 1, 100), 0.2);
  EXPECT_DOUBLE_EQ(learning_rate(settings, 10, 100), 2);
  for (int step = 11; step <= 100; ++step) {
    EXPECT_NEAR(learning_rate(settings, step, 100), 1 + std::cos(std::numbers::pi * (step - 11) / 90), 1e-14);
  }
  settings = {.lr = 2, .schedule = ScheduleShape::kStep, .warmup = 4, .decay_every = 10, .decay_factor = 0.5};
  EXPECT_THAT((std::vector{learning_rate(settings, 2, 100), learning_rate(settings, 10, 100),
                           learning_rate(settings, 11, 100), learning_rate(settings, 35, 100)}),
              ElementsAre(1, 2, 1, 0.25));
  const auto rates = [&](ScheduleShape shape) {
    std::vector<double> all;
    for (int step = 1; step <= 6; ++step) {
      all.push_back(learning_rate({.lr = 4, .schedule = shape, .warmup = 2, .decay_share = 0.3}, step, 6));
    }
    return all;
  };
  EXPECT_THAT(rates(ScheduleShape::kLinear), ElementsAre(2, 4, 4, 3, 2, 1));
  EXPECT_THAT(rates(ScheduleShape::kWarmupStableDecay), ElementsAre(2, 4, 4, 4, 4, 2));
  settings.schedule = ScheduleShape::kConstant;
  EXPECT_EQ(learning_rate(settings, 100, 100), 2);
}

}  // namespace
}  // namespace lockstep
