#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>
#include <numeric>
#include <set>

#include "base/random.h"
#include "worker/plan/batch_plan.h"
#include "worker/plan/cut.h"
#include "worker/plan/stream_plan.h"

namespace lockstep {
namespace {

std::vector<std::int64_t> random_ends(Random& random, std::int64_t blocks) {
  std::vector<std::int64_t> ends(blocks);
  std::int64_t end = 0;
  for (std::int64_t& each : ends) each = end += 1 + random.below(40);
  return ends;
}

std::int64_t block_of(const std::vector<std::int64_t>& ends, std::int64_t index) {
  return std::ranges::upper_bound(ends, index) - ends.begin();
}

TEST(Blocks, EachEpochHasEachSampleOnceAndABlockIsAnnouncedWithinAWindowOfItsUse) {
  Random random{1};
  for (int trial = 0; trial < 200; ++trial) {
    const std::vector<std::int64_t> ends = random_ends(random, 1 + random.below(60));
    BatchPlan plan{ends.back(), 8 + random.below(40), 1, random.next(), random.below(4) > 0};
    plan.read_in({ends}, random.below(5), random.below(8), random.below(200));
    const std::int64_t before = random.below(3) * plan.steps_per_epoch();
    std::vector<std::int64_t> seen;
    for (std::int64_t partition = 0; partition < plan.partitions.count; ++partition) {
      std::set<std::int64_t> announced;
      std::int64_t ahead = 0;
      for (std::int64_t step = 1; step <= plan.steps_per_epoch(); ++step) {
        const std::int64_t reach = plan.block_order->window() / plan.partitions.slots(partition) + 1;
        while (ahead < std::min(step + reach, plan.steps_per_epoch())) {
          for (const auto index : plan.blocks_of(before + ++ahead, partition)) announced.insert(block_of(ends, index));
        }
        for (const Sample& sample : plan.samples_of(before + step, partition)) {
          seen.push_back(sample.index);
          ASSERT_TRUE(announced.contains(block_of(ends, sample.index))) << trial;
        }
      }
    }
    std::ranges::sort(seen);
    std::vector<std::int64_t> all(plan.samples);
    std::iota(all.begin(), all.end(), 0);
    ASSERT_EQ(seen, all) << trial;
  }
}

TEST(Blocks, SortedDataIsMixedInEveryWindow) {
  constexpr std::int64_t kClasses = 10;
  std::vector<std::int64_t> ends(100);
  for (std::int64_t block = 0; block < std::ssize(ends); ++block) ends[block] = 600 * (block + 1);
  BatchPlan plan{ends.back(), 120, 1, 7};
  plan.read_in({ends}, 0, 0, ends.back() / kClasses);
  ASSERT_EQ(plan.partitions.count, 2);
  for (std::int64_t step = 1; step <= plan.steps_per_epoch(); step += 13) {
    std::set<std::int64_t> classes;
    for (const std::int64_t partition : {0, 1}) {
      for (const Sample& sample : plan.samples_of(step, partition)) classes.insert(sample.index / 6000);
    }
    EXPECT_EQ(std::ssize(classes), kClasses) << step;
  }
}

TEST(Partitions, FixedMicroBatchesAreTheSameOnAnyRanks) {
  Random random{2};
  for (int trial = 0; trial < 200; ++trial) {
    const std::int64_t size = 2 + random.below(6);
    const Partitions partitions{1 + random.below(8), 16 + random.below(50), size};
    std::vector<std::vector<CostedSample>> samples(partitions.count);
    std::int64_t count = 0;
    for (std::int64_t partition = 0; partition < partitions.count; ++partition) {
      for (std::int64_t left = random.below(partitions.slots(partition) + 2); left > 0; --left) {
        samples[partition].push_back({{count++, 0}, 1 + random.unit()});
      }
    }
    const auto cut_for = [&](std::size_t ranks) {
      CutRule rule{size, 2, std::vector<Capacity>(ranks), partitions, trial % 2 == 0};
      for (Capacity& each : rule.ranks) each.speed = 1 + random.unit();
      std::map<std::int64_t, std::int64_t> first_by_index;
      for (const MicroBatch& each : cut_partitions(samples, rule)) {
        EXPECT_GE(each.size(), std::min<std::int64_t>(count, 2));
        for (const Sample& sample : each.samples) EXPECT_TRUE(first_by_index.emplace(sample.index, each.first).second);
      }
      return first_by_index;
    };
    const auto alone = cut_for(1);
    ASSERT_EQ(std::ssize(alone), count);
    for (const std::size_t ranks : {2, 3, 7}) ASSERT_EQ(cut_for(ranks), alone) << trial;
  }
}

TEST(Partitions, AShortEndStaysOnItsPartitionsRank) {
  std::vector<std::vector<CostedSample>> samples(2);
  for (std::int64_t index = 0; index < 17 + 32; ++index) samples[index < 17 ? 0 : 1].push_back({{.index = index}, 1});
  const CutRule rule{16, 2, std::vector<Capacity>(2), {2, 64, 16}, true};
  for (const MicroBatch& each : cut_partitions(samples, rule)) {
    for (const Sample& sample : each.samples) EXPECT_EQ(each.rank, sample.index < 17 ? 0 : 1) << sample.index;
  }
}

TEST(StreamPlan, ReadingOneChunkAheadFindsEachSampleOnce) {
  Random random{3};
  for (int trial = 0; trial < 300; ++trial) {
    const Partitions partitions{1 + random.below(4), 8 + random.below(12)};
    std::vector<std::int64_t> lengths(partitions.count);
    for (std::int64_t& each : lengths) each = random.below(30);
    StreamPlan plan{{partitions, 1 + random.below(2)}, 1};
    const auto learn = [&](std::int64_t chunk) {
      std::vector<std::int64_t> counts(partitions.count);
      for (std::int64_t each = 0; each < partitions.count; ++each) {
        const std::int64_t slots = partitions.slots(each);
        counts[each] = std::clamp<std::int64_t>(lengths[each] - (chunk * slots), 0, slots);
      }
      plan.learn(chunk, counts);
    };
    std::vector<std::int64_t> next(partitions.count);
    learn(0);
    for (std::int64_t chunk = 0; learn(chunk + 1), plan.has_samples(chunk); ++chunk) {
      for (const std::vector<Sample>& samples : plan.samples_of(chunk)) {
        for (const Sample& sample : samples) {
          const StreamIndex index = StreamIndex::of(sample.index, partitions.count);
          ASSERT_EQ(index.position, next[index.partition]++) << trial;
        }
      }
    }
    ASSERT_EQ(next, lengths) << trial;
  }
}

}  // namespace
}  // namespace lockstep
