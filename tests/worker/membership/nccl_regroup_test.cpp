// Runs under `lockstep run -n 3`. Rank 0 dies, and is started again. The GPUs are the CPU, and NCCL is the stand-in.
#include <gtest/gtest.h>

#include <csignal>

#include "tests/nccl_stand_in/tally.h"
#include "tests/worker/connect/stand_ins.h"
#include "worker/membership/launch.h"

namespace lockstep {
namespace {

std::int64_t sum(Communicator& communicator, std::int64_t mine) {
  communicator.all_reduce(&mine, 1, DType::kInt64);
  communicator.wait();
  return mine;
}

TEST(NcclRegroup, TheCommunicatorIsAbortedAndRebuiltInTheSameProcess) {
  SilentLog log;
  Launch launch;
  Member member{launch, {.min_workers = 2}, log, std::make_unique<StandInGpus>(3)};
  const std::optional<int> card = member.gpu();
  const bool restarted = member.is_outside();
  if (restarted) {
    ASSERT_EQ(member.enter([] { return false; }).kind, GroupChange::Kind::kRegrouped);
  }
  std::unique_ptr<Communicator> communicator;
  while (true) {
    std::optional<GroupError> error;
    try {
      communicator = member.connect();
      ASSERT_EQ(communicator->transport(), "nccl");
      ASSERT_EQ(sum(*communicator, 1), member.size());
      if (member.group().generation > 1 && member.size() == 3) break;
      if (member.group().generation == 1 && member.rank() == 0) static_cast<void>(std::raise(SIGKILL));
      while (sum(*communicator, member.newcomer_waits() ? 1 : 0) == 0) {
      }
    } catch (const GroupError& loss) {
      error = loss;
    }
    ASSERT_EQ(member.regroup(error, [&] { communicator.reset(); }).kind, GroupChange::Kind::kRegrouped);
  }
  EXPECT_EQ(member.gpu(), card);
  EXPECT_EQ(member.rank() == 2, restarted);
  EXPECT_EQ(nccl_stand_in::tally().aborted > 0, !restarted);
  EXPECT_EQ(nccl_stand_in::tally().rejected, 0);
  member.leave();
}

}  // namespace
}  // namespace lockstep
