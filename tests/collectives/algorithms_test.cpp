#include <gmock/gmock.h>

#include "collectives/bfloat16_all_reduce.h"
#include "collectives/host_values.h"
#include "collectives/link.h"
#include "collectives/solo.h"
#include "collectives/transport/ring_plan.h"
#include "collectives/waiting.h"
#include "tests/collectives/cases.h"
#include "tests/support/ranks.h"

namespace lockstep {
namespace {

TEST(Extent, PartsTileTheWholeBeyond32Bits) {
  for (const std::size_t count : {std::size_t{0}, std::size_t{5}, (std::size_t{1} << 33) + 7}) {
    for (const std::size_t parts : {1, 3, 1024}) {
      std::size_t next = 0;
      for (std::size_t index = 0; index < parts; ++index) {
        const Extent part = Extent{0, count}.part(index, parts);
        ASSERT_EQ(part.first, next);
        ASSERT_LE(part.count, count / parts + 32);
        next += part.count;
      }
      EXPECT_EQ(next, count);
    }
  }
}

TEST(RingPlan, NeighboursAgreeAndEveryElementMovesOnceAStepBeyond32Bits) {
  constexpr std::size_t kCount = (std::size_t{1} << 32) + 12'345;
  constexpr std::size_t kRanks = 3;
  constexpr std::size_t kPiece = 1 << 20;
  std::size_t added = 0;
  std::size_t moved = 0;
  std::size_t end = 0;
  for (std::size_t position = 0; position < kRanks; ++position) {
    const RingPlan plan{position, kRanks, kCount, kPiece};
    const RingPlan next{(position + 1) % kRanks, kRanks, kCount, kPiece};
    for (std::size_t index = 0; index < plan.messages(); ++index) {
      const RingMessage message = plan[index];
      ASSERT_EQ(message.give.first, next[index].take.first);
      ASSERT_EQ(message.give.count, next[index].take.count);
      moved += message.take.count;
      added += message.adds ? message.take.count : 0;
      end = std::max(end, message.take.first + message.take.count);
    }
  }
  EXPECT_EQ(added, (kRanks - 1) * kCount);
  EXPECT_EQ(moved, 2 * added);
  EXPECT_EQ(end, kCount);
}

TEST(Ring, SendsTheLeastPossibleAndBfloat16HalfOfThat) {
  run_ranks(4, [](Communicator& communicator) {
    std::vector<float> data(1 << 16);
    const std::size_t least = data.size() * sizeof(float) * 2 * 3 / 4;
    communicator.all_reduce(data.data(), data.size(), DType::kFloat32);
    EXPECT_EQ(communicator.bytes_sent(), least);
    Bfloat16AllReduce{communicator}(data.data(), data.size());
    EXPECT_EQ(communicator.bytes_sent(), least + least / 2);
  });
}

TEST(Link, BucketsFollowTheLink) {
  EXPECT_LE(bucket_bytes_for({.latency_seconds = 50e-6, .bytes_per_second = 125e6}, 2), 512 << 10);
  EXPECT_GE(bucket_bytes_for({.latency_seconds = 1e-6, .bytes_per_second = 8e9}, 2), 4 << 20);
  EXPECT_EQ(bucket_bytes_for({.latency_seconds = 1e-3, .bytes_per_second = 1e11}, 1024), 32 << 20);
}

TEST(PeerError, ItsMessageCanBeRebuiltWithOtherRanksAndAnotherNameForTheTimeout) {
  PeerError error{{.kind = PeerError::kTimedOut, .rank = 0, .peer = 1, .timeout = Seconds{2}}};
  EXPECT_STREQ(error.what(),
               "rank 0 waited 2 s for rank 1 in a collective. Read that rank's log first; if it is only slow, raise "
               "--stall-timeout.");
  error.fields.peer = 5;
  EXPECT_THAT(error.fields.message("the limit"),
              testing::AllOf(testing::HasSubstr("for rank 5"), testing::EndsWith("raise the limit.")));
}

TEST(Solo, IsAGroupOfOne) { expect_correct_collectives(*make_solo_communicator(make_cpu_device())); }

TEST(RunRanks, ReportsTheRankThatFailedFirst) {
  const auto run = [] {
    run_ranks(3, [](Communicator& communicator) {
      if (communicator.rank() == 1) throw InputError{"no data"};
      HostValues{communicator}.barrier();
    });
  };
  EXPECT_THAT(run, testing::ThrowsMessage<InputError>(testing::StrEq("rank 1: no data")));
}

}  // namespace
}  // namespace lockstep
