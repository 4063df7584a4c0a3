#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <fstream>

#include "tests/support/messages.h"
#include "tests/support/ranks.h"
#include "worker/compute/card_gauge.h"
#include "worker/status/link_speeds.h"
#include "worker/status/metric_history.h"
#include "worker/status/nccl_log.h"
#include "worker/status/tracer.h"

#ifdef LOCKSTEP_WITH_CUDA
#include <nccl.h>
#endif

namespace lockstep::status {
namespace {

using enum Phase;

class PhaseClockTest : public testing::Test {
 protected:
  void spend(Phase phase, double seconds) {
    clock.enter(phase);
    now += seconds;
  }

  double now = 100;
  PhaseClock clock{[this] { return now; }};
};

TEST_F(PhaseClockTest, WaitingIsTheGapToTheBusiestRank) {
  clock.keep_spans();
  spend(kInput, 1);
  spend(kForward, 2);
  spend(kCommunication, 7);
  const Lap lap = clock.lap();
  EXPECT_EQ(std::pair(lap.all, lap.busy), std::pair(10.0, 3.0));
  clock.settle({.all = 10, .busy = 8});
  spend(kUpdate, 1);

  const PhaseSeconds seconds = clock.seconds();
  EXPECT_EQ(seconds[kWaiting], 5);
  EXPECT_EQ(seconds[kCommunication], 2);
  EXPECT_EQ(seconds.total(), 11);
  EXPECT_EQ(clock.take_agreed_seconds(), 10);
  PhaseSeconds traced;
  for (const PhaseSpan& span : clock.take_spans()) traced[span.phase] += span.end - span.begin;
  EXPECT_EQ(traced.by_phase, seconds.by_phase);
}

TEST_F(PhaseClockTest, WaitingNeverExceedsTheTimeInCollectives) {
  spend(kCommunication, 1);
  static_cast<void>(clock.lap());
  clock.settle({.all = 50, .busy = 49});
  spend(kCommunication, 3);
  EXPECT_EQ(clock.seconds()[kWaiting], 1);
}

// Simulates a GPU, which reaches a mark when it has done the work that was queued before it.
class FakeGpuTimer final : public CardTimer {
 public:
  explicit FakeGpuTimer(const double& now) : now_(now) {}

  void queue(double seconds) { busy_until_ = std::max(busy_until_, now_) + seconds; }

  bool mark() override {
    marks_.push_back(std::max(busy_until_, now_));
    return true;
  }
  void forget() override { marks_.clear(); }
  std::optional<double> take_interval() override {
    if (marks_.size() < 2 || marks_[1] > now_) return std::nullopt;
    const double seconds = marks_[1] - marks_[0];
    marks_.pop_front();
    return seconds;
  }

 private:
  const double& now_;
  double busy_until_ = 0;
  std::deque<double> marks_;
};

TEST_F(PhaseClockTest, AHostThatRunsAheadIsAsBusyAsItsGpu) {
  auto owned = std::make_unique<FakeGpuTimer>(now);
  FakeGpuTimer& gpu = *owned;
  clock.follow(std::move(owned));
  clock.restart();
  clock.enter(kForward);
  gpu.queue(10);
  now += 1;
  spend(kCommunication, 12);
  clock.settle(clock.lap());
  EXPECT_EQ(clock.computing_seconds(), 10);
  EXPECT_EQ(clock.lap().busy, 10);
}

TEST_F(PhaseClockTest, OnAGpuAPhaseLastsAsLongAsItsKernels) {
  auto owned = std::make_unique<FakeGpuTimer>(now);
  FakeGpuTimer& gpu = *owned;
  clock.follow(std::move(owned));
  clock.restart();
  const auto launch = [&](Phase phase, double gpu_seconds) {
    clock.enter(phase);
    gpu.queue(gpu_seconds);
    now += 1;
  };
  launch(kUpdate, 4);
  spend(kInput, 5);  // The update hides three of these seconds.
  launch(kForward, 10);
  launch(kBackward, 20);
  clock.enter(kOther);
  EXPECT_EQ(clock.seconds()[kForward], 0) << "the GPU has not finished forward, and the clock does not wait for it";

  now += 28;
  const PhaseSeconds seconds = clock.seconds();
  EXPECT_EQ((std::array{seconds[kUpdate], seconds[kInput], seconds[kForward], seconds[kBackward]}),
            (std::array<double, 4>{4, 2, 10, 20}));
  EXPECT_EQ(seconds.total(), now - 100);
}

TEST(CardGauge, ReadsTheGpuAtItsBusAddress) {
  const CardUse use = CardGauge{"0000:01:00.0", NVML_STAND_IN}.read().value();
  EXPECT_EQ(use.utilisation, 0.25);
  EXPECT_EQ(use.memory_used_bytes, 30ULL << 30);
  EXPECT_EQ(use.memory_total_bytes, 80ULL << 30);
}

TEST(CardGauge, IsEmptyWhenNvmlCannotAnswer) {
  EXPECT_FALSE(CardGauge("0000:02:00.0", NVML_STAND_IN).read());
  EXPECT_FALSE(CardGauge("0000:03:00.0", NVML_STAND_IN).read());
  EXPECT_FALSE(CardGauge("0000:01:00.0", NVML_STAND_IN ".missing").read());
}

class NcclLogTest : public testing::Test {
 protected:
  NcclLogTest() {
    for (const char* name : {"NCCL_DEBUG", "NCCL_DEBUG_SUBSYS", "NCCL_DEBUG_FILE"}) ::unsetenv(name);
  }
};

TEST_F(NcclLogTest, FindsTheNetworkAndLeavesNoVariableBehind) {
  {
    const NcclLog log;
    EXPECT_EQ(log.network(), "");
    std::ofstream{std::getenv("NCCL_DEBUG_FILE")}
        << "a:7:9 [0] NCCL INFO Using network Socket\na:7:9 [0] NCCL INFO x\n";
    EXPECT_EQ(log.network(), "Socket");
  }
  EXPECT_EQ(std::getenv("NCCL_DEBUG"), nullptr);
}

TEST_F(NcclLogTest, LeavesTheUsersOwnLogAlone) {
  ::setenv("NCCL_DEBUG", "WARN", 1);
  const NcclLog log;
  EXPECT_STREQ(std::getenv("NCCL_DEBUG"), "WARN");
  EXPECT_EQ(std::getenv("NCCL_DEBUG_FILE"), nullptr);
  EXPECT_EQ(log.network(), "");
}

#ifdef LOCKSTEP_WITH_CUDA
TEST_F(NcclLogTest, CapturesTheRealNcclsLog) {
  const NcclLog log;
  ::setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  ncclUniqueId id{};
  ncclGetUniqueId(&id);  // The only call that works without a GPU.
  EXPECT_TRUE(mentions(log.contents(), {"NCCL INFO "}));
}
#endif

TEST(ClockOffsets, BringAllRanksToRankZerosClock) {
  run_ranks(3, [](Communicator& communicator) {
    const double skew = std::array{0.0, 5000.0, 0.0}[communicator.rank()];
    const std::vector<double> offsets = clock_offsets(communicator, [&] { return steady_seconds() + skew; });
    EXPECT_EQ(offsets[0], 0);
    EXPECT_NEAR(offsets[1], -5000, 1);
    EXPECT_EQ(offsets[2], 0);
  });
}

TEST(LinkSpeeds, TimesEveryLinkOfTheRing) {
  for (const int size : {2, 3, 4, 5}) {
    run_ranks(size, [size](Communicator& communicator) {
      const std::vector<double> speeds = measure_link_speeds(communicator, {.bytes_per_second = 1});
      EXPECT_EQ(std::ranges::count_if(speeds, [](double speed) { return speed > 0; }), size);
    });
  }
}

MetricHistory history_of(std::int64_t first, std::int64_t last) {
  MetricHistory history;
  for (std::int64_t step = first; step <= last; ++step) {
    history.add({.step = step, .loss = step % 10 == 0 ? std::nan("") : 2.0, .samples = 8, .step_ms = 4});
    if (step % 50 == 0) history.add(step, {.metrics = {{"loss", 1}}});
  }
  return history;
}

TEST(MetricHistory, StaysSmallAndSpansTheRun) {
  const MetricHistory history = history_of(1, 30'001);
  const Curves curves = history.curves();
  EXPECT_TRUE(curves.step.size() >= 200 && curves.step.size() <= 400) << curves.step.size();
  EXPECT_EQ(curves.step.back(), 30'001);
  for (const double loss : curves.loss) EXPECT_DOUBLE_EQ(loss, 2);
  for (const double rate : curves.samples_per_second) EXPECT_NEAR(rate, 2000, 1e-6);
  EXPECT_EQ(history.evaluations().size(), 100);
  EXPECT_EQ(std::pair(history.evaluations().front().step, history.evaluations().back().step), std::pair(50L, 30'000L));
}

TEST(MetricHistory, TakesWhatCameBeforeFromAnEarlierReportButNoStepThatIsRedone) {
  const MetricHistory before = history_of(1, 120);
  const Report earlier =
      parse_report(to_json({.step_ms = 4, .evaluations = before.evaluations(), .curves = before.curves()})).value();
  for (MetricHistory history : {MetricHistory{}, history_of(41, 90)}) {
    history.continue_after(80, earlier);
    const Curves curves = history.curves();
    ASSERT_EQ(curves.step.size(), 80);
    EXPECT_EQ(curves.step[40], 41);
    EXPECT_TRUE(std::isnan(curves.loss[9]));
    EXPECT_NEAR(curves.samples_per_second[0], 2000, 1e-6);
    EXPECT_EQ(history.evaluations().size(), 1);
  }
}

}  // namespace
}  // namespace lockstep::status
