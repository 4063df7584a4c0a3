#include <gtest/gtest.h>

#include <cmath>

#include "base/random.h"
#include "collectives/narrow_all_reduce.h"
#include "tests/support/ranks.h"

namespace lockstep {
namespace {

constexpr std::size_t kCount = 8 * kNarrowBlock;

// Sums `contributions`, which are dealt to the ranks in turn, with every range at 1.
std::vector<float> narrow_sum(int ranks, int bits, const std::vector<std::vector<float>>& contributions,
                              std::uint64_t seed = 0) {
  std::vector<std::vector<float>> results(ranks, std::vector<float>(kCount));
  run_ranks(ranks, [&](Communicator& group) {
    Device& device = group.device();
    std::vector<float>& whole = results[group.rank()];
    std::vector<float> ranges(kCount / kNarrowBlock, 1);
    NarrowAllReduce narrow{
        group, kCount, {bits, static_cast<int>(contributions.size())}, DType::kFloat32, ranges.data()};
    narrow.clear(device);
    for (std::size_t at = group.rank(); at < contributions.size(); at += ranks) {
      narrow.add(device, 0, contributions[at], 1, derive_seed(seed, at));
      device.dense().add(whole.data(), contributions[at].data(), contributions[at].size(), DType::kFloat32);
    }
    narrow.reduce(0, kNarrowBlock);
    narrow.reduce(kNarrowBlock, kCount - kNarrowBlock);
    narrow.reduce_overflows(whole.data());
    narrow.read(device, whole.data());
  });
  for (const std::vector<float>& each : results) {
    EXPECT_TRUE(std::ranges::equal(std::as_bytes(std::span{each}), std::as_bytes(std::span{results.front()})));
  }
  return results.front();
}

TEST(NarrowAllReduce, IsWithinAUnitForEachContributionAndTheSameOnAnyRanks) {
  Random random{1};
  std::vector contributions(5, std::vector<float>(kCount - 3));
  for (std::vector<float>& each : contributions) {
    for (float& value : each) value = static_cast<float>(2 * random.unit() - 1);
    std::ranges::copy(std::array{1.F, -1.F, 0.F, -1.F, 1.F}, each.begin());  // Full lanes must not spill into the next.
  }
  for (const int bits : {8, 16}) {
    const std::vector<float> sums = narrow_sum(1, bits, contributions);
    for (const int ranks : {2, 3, 7}) EXPECT_EQ(narrow_sum(ranks, bits, contributions), sums);
    EXPECT_EQ(sums[2], 0);
    EXPECT_EQ(sums.back(), 0);
    for (std::size_t at = 0; at < kCount - 3; ++at) {
      double exact = 0;
      for (const std::vector<float>& each : contributions) exact += each[at];
      ASSERT_NEAR(sums[at], exact, 5.0 / NarrowFormat(bits, 5).most()) << at;
    }
  }
}

TEST(NarrowAllReduce, KeepsTheMeanOfValuesFarBelowAUnit) {
  constexpr int kSeeds = 200;
  for (const float value : {0.001F, -0.001F}) {
    double total = 0;
    for (int seed = 0; seed < kSeeds; ++seed) {
      for (const float sum : narrow_sum(1, 8, std::vector(2, std::vector(kCount, value)), seed)) total += sum;
    }
    EXPECT_NEAR(total / kSeeds / kCount / (2 * value), 1, 0.02);
  }
}

TEST(NarrowAllReduce, ARangeSoonForgetsASpike) {
  run_ranks(1, [](Communicator& group) {
    Device& device = group.device();
    float range = 0;
    NarrowAllReduce narrow{group, kNarrowBlock, {8, 1}, DType::kFloat32, &range};
    for (int step = 0; step < 40; ++step) {
      std::vector values(kNarrowBlock, step == 5 ? 1e6F : 1.F);
      narrow.clear(device);
      narrow.add(device, 0, values, 1, step);
      narrow.read(device, values.data());
      narrow.adapt_ranges(device);
      EXPECT_NEAR(values[0], step == 5 ? 1e6F : 1.F, 0.07) << step;
    }
    EXPECT_LT(range, 3);
  });
}

TEST(NarrowAllReduce, ARangeStaysFineIfItsBlockIsOftenMadeToTravelWhole) {
  run_ranks(1, [](Communicator& group) {
    Device& device = group.device();
    float range = 0;
    NarrowAllReduce narrow{group, kNarrowBlock, {8, 4}, DType::kFloat32, &range};
    for (int step = 0; step < 100; ++step) {
      std::vector values(kNarrowBlock, 1.F);
      narrow.clear(device);
      narrow.add(device, 0, values, step % 2 == 0 ? INFINITY : 1, step);
      narrow.read(device, values.data());
      narrow.adapt_ranges(device);
      ASSERT_NEAR(values[0], 1, 2.25 / 31) << step;
    }
  });
}

TEST(NarrowAllReduce, ABlockThatOverflowsIsSummedWhole) {
  std::vector contributions(3, std::vector(kCount, 0.015625F));
  contributions[1][kNarrowBlock] = 8;
  contributions[2][3 * kNarrowBlock] = NAN;
  const std::vector<float> sums = narrow_sum(3, 8, contributions);
  EXPECT_EQ(sums[kNarrowBlock], 8.03125F);
  EXPECT_TRUE(std::isnan(sums[3 * kNarrowBlock]));
  for (std::size_t block = 0; block < 5; ++block) {
    EXPECT_EQ(sums[(block * kNarrowBlock) + 1] == 0.046875F, block % 2 == 1) << block;
  }
}

}  // namespace
}  // namespace lockstep
