#include "collectives/staged.h"

#include <gmock/gmock.h>

#include <cstring>
#include <deque>

#include "collectives/connect.h"
#include "collectives/startup/path_test.h"
#include "tests/collectives/cases.h"
#include "tests/kernels/forwarding_device.h"
#include "tests/support/messages.h"
#include "tests/support/ranks.h"

namespace lockstep {
namespace {

// Stands in for a GPU's queue: copies run only when the queue is polled, one at each poll.
class LazyDevice : public ForwardingDevice {
 public:
  [[nodiscard]] bool is_host() const override { return false; }
  void copy(void* to, const void* from, std::size_t bytes) override {
    queue_.emplace_back([=] { std::memcpy(to, from, bytes); });
  }
  bool idle() override {
    if (queue_.empty()) return true;
    queue_.front()();
    queue_.pop_front();
    return false;
  }

 private:
  std::deque<std::function<void()>> queue_;
};

template <class Gpu>
void run_staged(int size, Patience limits, const std::function<void(Communicator&)>& body) {
  SilentLog log;
  run_bootstrapped(size, [&](Bootstrap& bootstrap) {
    body(*stage_through_host(connect_automatically(bootstrap, {}, log), std::make_unique<Gpu>(), limits));
  });
}

TEST(Staged, PassesEveryCase) { run_staged<ForwardingDevice>(3, {}, expect_correct_collectives); }

TEST(Staged, NeverTouchesWhatAQueuedCopyStillNeeds) {
  run_staged<LazyDevice>(3, {}, [](Communicator& group) {
    EXPECT_EQ(group.transport(), "staged shm");
    EXPECT_EQ(test_paths(group, Seconds{600}).kind, Fault::kNone);

    // Calls back to back, each longer than all stages together, and an exchange that outgrows them.
    constexpr std::size_t kCount = 900'001;
    std::vector<std::int64_t> mine(kCount);
    std::vector<std::int64_t> neighbours(kCount);
    for (std::size_t index = 0; index < kCount; ++index) mine[index] = static_cast<std::int64_t>(index) + group.rank();
    std::vector<std::int64_t> lasts = mine;
    group.all_reduce(mine.data(), kCount, DType::kInt64);
    group.broadcast(std::as_writable_bytes(std::span{lasts}), 2);
    group.all_reduce(mine.data(), kCount, DType::kInt64);
    group.exchange(std::array{Send{(group.rank() + 1) % 3, std::as_bytes(std::span{mine})}},
                   std::array{Receive{(group.rank() + 2) % 3, std::as_writable_bytes(std::span{neighbours})}});
    group.wait();
    std::size_t wrong = 0;
    for (std::int64_t index = 0; index < std::ssize(mine); ++index) {
      wrong += mine[index] != 9 * (index + 1) || neighbours[index] != mine[index] || lasts[index] != index + 2;
    }
    EXPECT_EQ(wrong, 0);
  });
}

TEST(Staged, AGpuThatNeverFinishesIsNamed) {
  struct Stuck final : LazyDevice {
    void copy(void* /*to*/, const void* /*from*/, std::size_t /*bytes*/) override { busy = true; }
    bool idle() override { return !busy; }
    bool busy = false;
  };
  run_staged<Stuck>(1, {.timeout = Seconds{0.05}}, [](Communicator& group) {
    float value = 0;
    EXPECT_TRUE(mentions(refusal_of<GroupError>([&] { group.all_reduce(&value, 1, DType::kFloat32); }),
                         {"rank 0's GPU did not finish"}));
  });
}

}  // namespace
}  // namespace lockstep
