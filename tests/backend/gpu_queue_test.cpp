#include "python/src/backend/gpu_queue.h"

#include <gmock/gmock.h>

#include <future>
#include <latch>

#include "collectives/call_signature.h"
#include "collectives/nccl/nccl_communicator.h"
#include "tests/nccl_stand_in/tally.h"
#include "tests/support/ranks.h"

namespace lockstep::backend {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

// A fake stream, which advances only as far as the test says.
class FakeGpuStream final : public GpuStream {
 public:
  void use_on_this_thread() override { selected_on = std::this_thread::get_id(); }
  void follow_caller() override { calls.emplace_back("follow"); }
  std::unique_ptr<Mark> mark() override {
    calls.emplace_back("mark");
    return std::make_unique<Point>(*this, ++marks);
  }
  bool idle() override { return has_reached(marks); }

  std::vector<std::string> calls;
  std::atomic<std::thread::id> selected_on;
  std::atomic<int> marks = 0;
  std::atomic<int> reached = 0;
  std::atomic<bool> broken = false;

 private:
  struct Point final : Mark {
    Point(FakeGpuStream& on, int at) : gpu(on), number(at) {}
    bool reached() override { return gpu.has_reached(number); }
    void block_caller() override { gpu.calls.emplace_back("hold"); }

    FakeGpuStream& gpu;
    int number;
  };

  [[nodiscard]] bool has_reached(int number) const {
    if (broken) throw std::runtime_error{"device-side assert"};
    return reached >= number;
  }
};

class GpuQueueTest : public testing::Test {
 protected:
  void start(Seconds timeout = Seconds{600}, Seconds grace = Seconds{0.01}) {
    queue.emplace(gpu, abort,
                  GpuQueue::Options{.timeout = timeout,
                                    .grace = grace,
                                    .format_error = [](const char* title,
                                                       const std::string& problem) { return title + (": " + problem); },
                                    .end_process =
                                        [this](const std::string& why) {
                                          aborted_at_end = nccl_stand_in::tally().aborted;
                                          ending_.set_value(why);
                                        }});
  }

  std::shared_ptr<PendingCollective> launch(std::function<void()> work = [] {}, std::function<void()> compare = [] {}) {
    return queue->launch({"sum", std::move(work), std::move(compare)});
  }

  std::string end_of_process(Seconds timeout = Seconds{60}) {
    return end_.wait_for(timeout) == std::future_status::ready ? end_.get() : "it goes on";
  }

  FakeGpuStream gpu;
  AbortSignal abort;
  std::atomic<int> aborted_at_end = 0;

 private:
  std::promise<std::string> ending_;
  std::future<std::string> end_ = ending_.get_future();

 protected:
  std::optional<GpuQueue> queue;
};

TEST_F(GpuQueueTest, TheCallerLaunchesAndWaitsNeitherForTheGpuNorForTheComparison) {
  start();
  std::latch returned{1};
  std::thread::id launcher;
  std::thread::id comparer;
  const auto sum = launch(
      [&] {
        launcher = std::this_thread::get_id();
        gpu.calls.emplace_back("sum");
      },
      [&] {
        returned.wait();
        comparer = std::this_thread::get_id();
      });
  sum->join_caller();
  EXPECT_THAT(gpu.calls, ElementsAre("follow", "sum", "mark", "hold"));
  EXPECT_FALSE(sum->finished());
  returned.count_down();
  gpu.reached = 1;
  queue->close();
  EXPECT_EQ(launcher, std::this_thread::get_id());
  EXPECT_NE(comparer, launcher);
  EXPECT_EQ(comparer, gpu.selected_on);
  EXPECT_EQ(end_of_process(Seconds{0}), "it goes on");
}

TEST_F(GpuQueueTest, MemoryIsKeptUntilTheGpuOrTheCallersStreamHasPassedIt) {
  start();
  const auto memory = std::make_shared<int>();
  const auto awaited = launch([memory] {});
  const auto forgotten = launch([memory] {});
  launch();
  EXPECT_EQ(memory.use_count(), 3);
  awaited->join_caller();
  EXPECT_EQ(memory.use_count(), 2);
  gpu.reached = 3;
  queue->close();
  EXPECT_EQ(memory.use_count(), 1);
}

TEST_F(GpuQueueTest, ACollectiveThatMissesItsDeadlineFailsAndEndsTheProcess) {
  start(Seconds{0.01});
  const auto sum = launch();
  EXPECT_THAT(end_of_process(), AllOf(HasSubstr("sum: it did not finish in 0.01 s"), HasSubstr("this process ends")));
  gpu.reached = 1;  // As after an abort.
  EXPECT_THAT([&] { sum->join_caller(); }, ThrowsMessage<GroupError>(HasSubstr("did not finish")));
  EXPECT_THROW(launch(), GroupError);
}

TEST_F(GpuQueueTest, TheProcessEndsBeforeNcclIsAbortedUnderAnUnfinishedCollective) {
  start();
  const int aborted = nccl_stand_in::tally().aborted;
  run_bootstrapped(1, [&](Bootstrap& bootstrap) {
    const auto nccl = connect_nccl(bootstrap, make_cpu_device(), {.abort = &abort},
                                   [&](const std::string& why) { queue->fail_group(why); });
    launch()->join_caller();
    abort.raise("rank 1 is lost");
    EXPECT_THROW(nccl->wait(), GroupError);
    EXPECT_THAT(end_of_process(Seconds{0}), HasSubstr("rank 1 is lost"));
  });
  EXPECT_EQ(aborted_at_end, aborted);
  EXPECT_EQ(nccl_stand_in::tally().aborted, aborted + 1);
}

TEST_F(GpuQueueTest, AFailureIsAnOrdinaryErrorIfTheStreamDrains) {
  start(Seconds{600}, Seconds{600});
  std::latch launched{1};
  const auto sum = launch([] {},
                          [&] {
                            launched.wait();
                            throw GroupError{"rank 1 is lost"};
                          });
  launched.count_down();
  while (!abort.raised()) std::this_thread::yield();
  gpu.reached = 1;
  EXPECT_THAT([&] { launch(); }, ThrowsMessage<GroupError>(HasSubstr("sum: rank 1 is lost")));
  queue->close();
  EXPECT_NO_THROW(sum->join_caller());
  EXPECT_EQ(end_of_process(Seconds{0}), "it goes on");
}

TEST_F(GpuQueueTest, ALaunchThatFailsThrows) {
  start();
  EXPECT_THAT([&] { launch([] { throw InputError{"a bad index"}; }); },
              ThrowsMessage<GroupError>(HasSubstr("sum: a bad index")));
  EXPECT_TRUE(abort.raised());
  EXPECT_EQ(end_of_process(Seconds{0}), "it goes on");
}

TEST_F(GpuQueueTest, CallsThatDifferEndTheProcessAlthoughTheGpuHasFinished) {
  start();
  gpu.reached = 1;
  std::latch launched{1};
  launch([] {},
         [&] {
           launched.wait();
           throw CallsDiffer{0, {.operation = "MIN"}, 1, {.operation = "MAX"}};
         });
  launched.count_down();
  EXPECT_THAT(end_of_process(), AllOf(HasSubstr("differ in operation"), HasSubstr("MIN"), HasSubstr("MAX")));
}

TEST_F(GpuQueueTest, AGpuThatHasFailedIsLeftToTheCaller) {
  start();
  const auto sum = launch();
  gpu.broken = true;
  queue->close();
  EXPECT_THAT([&] { sum->join_caller(); }, ThrowsMessage<GroupError>(HasSubstr("device-side assert")));
  EXPECT_EQ(end_of_process(Seconds{0}), "it goes on");
}

}  // namespace
}  // namespace lockstep::backend
