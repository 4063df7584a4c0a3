// Our NCCL communicator against the stand-in, with ranks as threads on the CPU.
#include <gmock/gmock.h>

#include <array>
#include <thread>

#include "collectives/host_values.h"
#include "collectives/nccl/nccl_communicator.h"
#include "tests/collectives/cases.h"
#include "tests/kernels/forwarding_device.h"
#include "tests/nccl_stand_in/tally.h"
#include "tests/support/ranks.h"

namespace lockstep {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::StrEq;

template <class Matcher>
auto fails_with(const Matcher& message) {
  return testing::ThrowsMessage<GroupError>(message);
}

std::unique_ptr<Communicator> connect(Bootstrap& bootstrap, Patience limits = {.timeout = Seconds{60}}) {
  return connect_nccl(bootstrap, make_cpu_device(), limits);
}

void sum_some(Communicator& communicator, std::size_t count = 1) {
  std::vector<float> values(count);
  communicator.all_reduce(values.data(), count, DType::kFloat32);
  communicator.wait();
}

// A stream that never drains, as behind a collective whose peer is gone.
class StuckDevice final : public ForwardingDevice {
 public:
  [[nodiscard]] bool idle() override { return false; }
};

class SelectionsDevice final : public ForwardingDevice {
 public:
  explicit SelectionsDevice(std::atomic<int>& selections) : selections_(selections) {}
  void use_on_this_thread() override { ++selections_; }

 private:
  std::atomic<int>& selections_;
};

void await(const std::function<bool()>& holds) {
  for (const Deadline deadline = Deadline::after(Seconds{60}); !holds() && !deadline.passed();) {
    std::this_thread::sleep_for(Seconds{0.001});
  }
}

class Nccl : public testing::Test {
 protected:
  [[nodiscard]] int aborted() const { return nccl_stand_in::tally().aborted - before_.aborted; }
  [[nodiscard]] int destroyed() const { return nccl_stand_in::tally().destroyed - before_.destroyed; }
  [[nodiscard]] int rejected() const { return nccl_stand_in::tally().rejected - before_.rejected; }

  void TearDown() override { EXPECT_EQ(rejected() != 0, expect_rejection) << "calls that NCCL's contract forbids"; }

  bool expect_rejection = false;

 private:
  nccl_stand_in::Tally before_ = nccl_stand_in::tally();
};

TEST_F(Nccl, PassesEveryCaseAndEndsInOrder) {
  for (const int size : {1, 2, 3}) {
    run_bootstrapped(size, [](Bootstrap& bootstrap) { expect_correct_collectives(*connect(bootstrap)); });
  }
  EXPECT_EQ(destroyed(), 6);
  EXPECT_EQ(aborted(), 0);
}

TEST_F(Nccl, CountsTheBytesOfARing) {
  run_bootstrapped(4, [](Bootstrap& bootstrap) {
    const auto communicator = connect(bootstrap);
    sum_some(*communicator, 100);
    EXPECT_EQ(communicator->bytes_sent(), 600);
  });
}

TEST_F(Nccl, ASumWithStaleDataThrowsGroupError) {
  run_bootstrapped(3, [](Bootstrap& bootstrap) {
    const auto communicator = connect(bootstrap);
    HostValues values{*communicator};
    std::int64_t vote = 1;
    if (bootstrap.rank() == 2) {  // Sends the same values twice, as an aborted kernel does.
      const std::array<std::int64_t, 2> first{vote, communicator->next_seal()};
      for (std::array words : {first, first}) {
        communicator->all_reduce(words.data(), words.size(), DType::kInt64);
        communicator->wait();
      }
      return;
    }
    values.sum({&vote, 1});
    EXPECT_EQ(vote, 3);
    EXPECT_THAT([&] { values.sum({&vote, 1}); }, fails_with(HasSubstr("lacks a rank's part")));
    EXPECT_EQ(vote, 3);
  });
}

// On a GPU, a sum that is queued behind an aborted collective still runs. The stand-in has no queue, so one rank takes
// the mark of a communicator that has aborted.
TEST_F(Nccl, NoSumSucceedsBehindAnAbortedCollective) {
  std::int64_t mark = 0;
  run_bootstrapped(1, [&](Bootstrap& bootstrap) {
    std::unique_ptr<Communicator> stuck;
    stuck = connect_nccl(bootstrap, std::make_unique<StuckDevice>(), {.timeout = Seconds{0.5}},
                         [&](const std::string&) { mark = *stuck->abort_mark(); });
    EXPECT_EQ(*stuck->abort_mark(), 0);
    EXPECT_THROW(sum_some(*stuck), GroupError);
  });
  run_bootstrapped(3, [&](Bootstrap& bootstrap) {
    const auto communicator = connect(bootstrap);
    HostValues values{*communicator};
    values.barrier();
    if (bootstrap.rank() == 2) *const_cast<std::int64_t*>(communicator->abort_mark()) = mark;
    std::array<double, 1> loss{};
    std::array<std::int64_t, 1> vote{};
    EXPECT_THROW(values.barrier(), GroupError);
    EXPECT_THROW(values.sum(loss), GroupError);
    values.begin_sum(vote, {});
    EXPECT_THROW(values.end_sum(vote), GroupError);
  });
}

TEST_F(Nccl, GivesUpOnARankThatNeverJoins) {
  run_bootstrapped(2, [](Bootstrap& bootstrap) {
    if (bootstrap.rank() == 1) {
      bootstrap.broadcast("");
      return;
    }
    EXPECT_THAT([&] { connect(bootstrap, {.timeout = Seconds{0.05}}); },
                fails_with(HasSubstr("rank 0 of 2: NCCL start did not finish in 0.05 s")));
  });
  EXPECT_EQ(aborted(), 1);
}

TEST_F(Nccl, GivesUpOnAStreamThatNeverDrains) {
  run_bootstrapped(1, [](Bootstrap& bootstrap) {
    const auto communicator = connect_nccl(bootstrap, std::make_unique<StuckDevice>(), {.timeout = Seconds{0.5}});
    EXPECT_THAT([&] { sum_some(*communicator); }, fails_with(HasSubstr("did not finish in 0.5 s")));
    EXPECT_THROW(sum_some(*communicator), GroupError);
  });
  EXPECT_EQ(aborted(), 1);
  EXPECT_EQ(destroyed(), 0);
}

TEST_F(Nccl, AnAbortEndsTheWaitForAMissingRankAndANewGroupWorks) {
  AbortSignal abort;
  run_bootstrapped(3, [&](Bootstrap& bootstrap) {
    auto communicator = connect(bootstrap, {.timeout = Seconds{60}, .abort = &abort});
    bootstrap.all_gather("");
    if (bootstrap.rank() == 2) {
      std::this_thread::sleep_for(Seconds{0.03});
      abort.raise("rank 2 is lost");
    } else {
      EXPECT_THAT([&] { sum_some(*communicator); }, fails_with(StrEq("rank 2 is lost")));
    }
    communicator = connect(bootstrap);
    sum_some(*communicator);
  });
  EXPECT_EQ(aborted(), 3);
  EXPECT_EQ(destroyed(), 3);
}

TEST_F(Nccl, AbortsWhileItsOwnerIsStuckElsewhere) {
  run_bootstrapped(1, [&](Bootstrap& bootstrap) {
    AbortSignal abort;
    const auto communicator = connect(bootstrap, {.abort = &abort});
    abort.raise("stop");
    await([&] { return aborted() != 0; });
    EXPECT_EQ(aborted(), 1);
    EXPECT_THAT([&] { communicator->wait(); }, fails_with(StrEq("stop")));
  });
}

TEST_F(Nccl, EachOfItsThreadsSelectsTheGpu) {
  std::atomic<int> selections = 0;
  run_bootstrapped(1, [&](Bootstrap& bootstrap) {
    const auto communicator = connect_nccl(bootstrap, std::make_unique<SelectionsDevice>(selections), {});
  });
  EXPECT_EQ(selections, 3) << "the caller's, the watcher and the one that ends the communicator";
}

TEST_F(Nccl, DetachesADestroyOrAbortThatHangs) {
  for (const bool healthy : {true, false}) {
    const int ended = destroyed() + aborted();
    nccl_stand_in::hold_ends(true);
    run_bootstrapped(1, [&](Bootstrap& bootstrap) {
      AbortSignal abort;
      const auto communicator = connect(bootstrap, {.timeout = Seconds{3}, .abort = &abort});
      if (!healthy) abort.raise("stop");
    });
    nccl_stand_in::hold_ends(false);
    await([&] { return destroyed() + aborted() > ended; });
  }
  EXPECT_EQ(destroyed(), 1);
  EXPECT_EQ(aborted(), 1);
}

TEST_F(Nccl, PassesOnNcclsOwnError) {
  expect_rejection = true;
  run_bootstrapped(2, [](Bootstrap& bootstrap) {
    const auto communicator = connect(bootstrap);
    EXPECT_THAT([&] { sum_some(*communicator, 5 + bootstrap.rank()); },
                fails_with(AllOf(HasSubstr("NCCL all-reduce failed: invalid usage"), HasSubstr("NCCL_DEBUG"))));
  });
  EXPECT_EQ(rejected(), 2);
  EXPECT_EQ(aborted(), 2);
}

TEST_F(Nccl, AbortsWhenAnExceptionPasses) {
  const auto fail = [](Bootstrap& bootstrap) {
    const auto communicator = connect(bootstrap);
    throw InputError{"bad data"};
  };
  EXPECT_THROW(run_bootstrapped(1, fail), InputError);
  EXPECT_EQ(aborted(), 1);
  EXPECT_EQ(destroyed(), 0);
}

}  // namespace
}  // namespace lockstep
