#include "worker/status/verdict.h"

#include <gtest/gtest.h>

#include "base/text.h"
#include "tests/support/messages.h"
#include "worker/status/verdict_debouncer.h"

namespace lockstep::status {
namespace {

using enum Phase;

// Four ranks whose steps of 100 ms are all compute, until a test says otherwise.
class VerdictTest : public testing::Test {
 protected:
  VerdictTest() {
    window.steps = 10;
    for (int rank = 0; rank < 4; ++rank) {
      window.ranks.push_back({.samples = 32, .bytes_sent = 1e7, .latest = {.cores = 8}});
      window.ranks[rank].seconds[kForward] = 0.03;
      window.ranks[rank].seconds[kBackward] = 0.07;
      job.hosts.push_back(text("node-", rank));
    }
  }

  void all_spend(Phase phase, double seconds) {
    for (RankStep& rank : window.ranks) rank.seconds[phase] += seconds;
  }

  void one_spends(int rank, Phase phase, double seconds) {
    all_spend(kWaiting, seconds);
    window.ranks[rank].seconds[kWaiting] -= seconds;
    window.ranks[rank].seconds[phase] += seconds;
  }

  void expect(std::string_view bound, std::optional<int> rank, std::initializer_list<std::string_view> words) const {
    const Verdict verdict = verdict_on(window, diagnose(window), job);
    EXPECT_EQ(verdict.bound, bound);
    EXPECT_EQ(verdict.rank, rank);
    EXPECT_TRUE(mentions(text(verdict.text, "\n", joined(verdict.notes, "\n")), words));
  }

  Window window;
  JobInfo job{.transport = "tcp", .link = {.bytes_per_second = 1e8}};
};

TEST_F(VerdictTest, NoRankIsBlamedWhenAllLoadersAreSlow) {
  one_spends(1, kInput, 0.3);
  for (RankStep& rank : window.ranks) rank.loading = 0.4;
  expect("input", std::nullopt, {"--loader-threads"});
}

TEST_F(VerdictTest, SmallLossesLeaveAJobComputeBound) {
  all_spend(kInput, 0.01);
  all_spend(kCommunication, 0.015);
  expect("compute", {}, {"80% of each step", "--threads (now 1 of 8 cores)"});
}

TEST_F(VerdictTest, SlowInputOnAllRanksIsInputBound) {
  all_spend(kInput, 0.156);
  expect("input", {},
         {"Input-bound: workers wait for data 61% of each step. Raise --loader-threads (now 1 of 8 cores)."});
}

TEST_F(VerdictTest, SlowInputOnOneOfTwoRanksNamesThatRank) {
  window.ranks.resize(2);
  one_spends(1, kInput, 0.3);
  expect("input", 1, {"rank 1 (node-1)", "75%", "storage"});
}

TEST_F(VerdictTest, ASlowRankIsNamed) {
  one_spends(2, kBackward, 0.1);
  job.settings.balance = false;
  expect("straggler", 2, {"rank 2 (node-2)", "50%", "200 ms against their 100 ms", "--balance"});
}

TEST_F(VerdictTest, ASlowRankIsNamedAlthoughNobodyWaitsForItAnyMore) {
  window.ranks[3].samples = 16;
  window.ranks[3].speed = 0.5;
  expect("compute", {}, {"rank 3 (node-3)", "50% of the others'"});
  window.ranks[3].speed = 0.12;
  expect("straggler", 3, {"12% of the others'", "22% of its throughput"});
}

TEST_F(VerdictTest, SavingIsNotTakenForSlowHardware) {
  one_spends(0, kSaving, 0.1);
  job.settings.checkpoint_every = 1;
  expect("straggler", 0, {"--checkpoint-every"});
}

TEST_F(VerdictTest, NoRankIsBlamedWhenAllWaitInTurn) {
  for (int rank = 0; rank < 4; ++rank) one_spends(rank, kForward, 0.05 + (rank * 0.001));
  expect("straggler", {}, {"not always for the same rank"});
}

TEST_F(VerdictTest, NoRankIsBlamedForHavingTheOnlyMicroBatches) {
  for (const int idle : {2, 3}) {
    window.ranks[idle] = {};
    window.ranks[idle].seconds[kWaiting] = 0.1;
  }
  expect("straggler", {}, {"2 of 4 workers get no micro-batch"});
}

TEST_F(VerdictTest, SlowLinksAreNamed) {
  all_spend(kCommunication, 0.1);
  constexpr double kMiB = 1 << 20;
  job.link_speeds = {90 * kMiB, 100 * kMiB, 100 * kMiB, 100 * kMiB};
  expect("communication", {}, {"50%", "Each link carries about 100 MiB", "--wire int16"});
  job.link_speeds[3] = 2 * kMiB;
  job.link_speeds[0] = 20 * kMiB;  // Slower than the rest, but not what holds the job back.
  expect("communication", {}, {"from rank 3 (node-3) to rank 0 (node-0) carries 2 MiB"});
  job.link_speeds[0] = 3 * kMiB;
  expect("communication", 0, {"to and from rank 0"});
  job.settings.exact = true;
  job.settings.batch = 18;
  job.settings.micro_batch = 1;
  expect("communication", 0, {"a second, and the fastest 100 MiB. Try --wire int16 or int8 in a new run"});
  job.settings.wire = WireFormat::kInt8;
  expect("communication", 0, {"the fastest 100 MiB. Raise --batch"});
  job.settings.batch = 19;  // Too many for int8, so gradients travel whole.
  expect("communication", 0, {"Try --wire int16 in a new run"});
  job.settings.wire = WireFormat::kInt16;
  expect("communication", 0, {"the fastest 100 MiB. Raise --batch"});
}

TEST_F(VerdictTest, ABatchTooSmallForTheGpuIsLaunchBound) {
  job.on_gpus = true;
  for (RankStep& rank : window.ranks) rank.utilisation = 0.2;
  expect("launch", {}, {"80%", "32 samples a GPU are too few", "--batch", "--cuda-graphs"});
  all_spend(kInput, 0.4);  // Now that is why the GPU is idle.
  expect("input", {}, {"80%"});
}

TEST_F(VerdictTest, NcclsNetworkMattersOnlyBetweenHosts) {
  job.transport = "nccl";
  job.nccl_network = "Socket";
  expect("compute", {}, {"TCP sockets, not InfiniBand"});
  job.nccl_network = "IBext_v8";
  expect("compute", {}, {"chose InfiniBand"});
  job.hosts.assign(4, "one");
  EXPECT_TRUE(verdict_on(window, diagnose(window), job).notes.empty());
}

TEST(VerdictDebouncer, LogsALastingChangeButNotAFlicker) {
  VerdictDebouncer debouncer;
  std::string logged;
  for (const char bound : std::string_view{"aabababbbbaaaabaaaaaaa"}) {
    logged += debouncer.should_log({.bound = {bound}}) ? bound : '.';
  }
  EXPECT_EQ(logged, "a.......b...........a.");
}

}  // namespace
}  // namespace lockstep::status
