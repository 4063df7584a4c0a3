// A stand-in that allowed everything would prove nothing about its callers. One thread plays both ranks here.
#include <gtest/gtest.h>
#include <nccl.h>

#include <array>

namespace {

ncclResult_t join(ncclComm_t* comm, const ncclUniqueId& id, int rank, int size = 2) {
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  return ncclCommInitRankConfig(comm, size, id, rank, &config);
}

class StandIn : public testing::Test {
 protected:
  using States = std::array<ncclResult_t, 2>;
  static constexpr States kDone{ncclSuccess, ncclSuccess};
  static constexpr States kRefused{ncclInvalidUsage, ncclInvalidUsage};

  void SetUp() override {
    ASSERT_EQ(ncclGetUniqueId(&id), ncclSuccess);
    for (const int rank : {0, 1}) ASSERT_EQ(join(&comms[rank], id, rank), ncclInProgress);
    ASSERT_EQ(settle(), kDone);
  }

  States settle() {
    States states{};
    for (int poll = 0; poll < 20; ++poll) ncclCommGetAsyncError(comms[poll % 2], &states[poll % 2]);
    return states;
  }

  ncclResult_t sum(int rank, std::size_t count = 2, ncclDataType_t type = ncclFloat32) {
    return ncclAllReduce(values[rank].data(), values[rank].data(), count, type, ncclSum, comms[rank], nullptr);
  }

  ncclUniqueId id{};
  std::array<ncclComm_t, 2> comms{};
  std::array<std::array<float, 2>, 2> values{{{1, 2}, {10, 20}}};
};

TEST_F(StandIn, RejectsACallWhileOneIsInProgressAndStaysUsable) {
  EXPECT_EQ(sum(0), ncclInProgress);
  EXPECT_EQ(sum(0), ncclInvalidArgument);
  sum(1);
  EXPECT_EQ(settle(), kDone);
  EXPECT_EQ(values[0], (std::array<float, 2>{11, 22}));
  EXPECT_EQ(values[1], values[0]);
}

TEST_F(StandIn, RejectsUnequalCountsAndThenAllButAbort) {
  sum(0, 2);
  sum(1, 1);
  EXPECT_EQ(settle(), kRefused);
  EXPECT_EQ(sum(0), ncclInvalidUsage);
  EXPECT_EQ(ncclCommFinalize(comms[0]), ncclInvalidUsage);
  EXPECT_EQ(ncclCommDestroy(comms[0]), ncclInvalidUsage);
  EXPECT_EQ(ncclCommAbort(comms[0]), ncclSuccess);
}

TEST_F(StandIn, RejectsUnequalTypes) {
  sum(0, 1, ncclInt64);
  sum(1, 1, ncclFloat64);
  EXPECT_EQ(settle(), kRefused);
}

TEST_F(StandIn, RejectsUnequalCollectives) {
  sum(0);
  ncclBroadcast(values[1].data(), values[1].data(), 2, ncclFloat32, 0, comms[1], nullptr);
  EXPECT_EQ(settle(), kRefused);
}

TEST_F(StandIn, RejectsAReceiveOfAnotherSize) {
  ncclSend(values[0].data(), 2, ncclFloat32, 1, comms[0], nullptr);
  ncclRecv(values[1].data(), 1, ncclFloat32, 0, comms[1], nullptr);
  const States states = settle();
  EXPECT_NE(states[0], ncclSuccess);
  EXPECT_EQ(states[1], ncclInvalidUsage);
}

TEST_F(StandIn, SendsThatCrossOutsideAGroupNeverEnd) {
  for (const int rank : {0, 1}) ncclSend(values[rank].data(), 2, ncclFloat32, 1 - rank, comms[rank], nullptr);
  EXPECT_EQ(settle(), (States{ncclInProgress, ncclInProgress}));
}

TEST_F(StandIn, RejectsAReusedId) {
  ncclComm_t again = nullptr;
  EXPECT_EQ(join(&again, id, 0), ncclSystemError);
}

TEST_F(StandIn, RejectsAWrongStart) {
  ncclUniqueId fresh{};
  ASSERT_EQ(ncclGetUniqueId(&fresh), ncclSuccess);
  ncclComm_t first = nullptr;
  ncclComm_t second = nullptr;
  ncclConfig_t blocking = NCCL_CONFIG_INITIALIZER;
  EXPECT_EQ(ncclCommInitRankConfig(&first, 2, fresh, 0, &blocking), ncclInvalidUsage);
  EXPECT_EQ(join(&first, fresh, 0), ncclInProgress);
  EXPECT_EQ(join(&second, fresh, 0), ncclInvalidUsage);
  EXPECT_EQ(join(&second, fresh, 1, 3), ncclInvalidUsage);
  EXPECT_EQ(join(&second, fresh, 2), ncclInvalidArgument);
  EXPECT_EQ(ncclCommAbort(first), ncclSuccess);
}

TEST_F(StandIn, RejectsAnyUseAfterAbort) {
  EXPECT_EQ(ncclCommAbort(comms[0]), ncclSuccess);
  ncclResult_t state = ncclSuccess;
  EXPECT_EQ(ncclCommGetAsyncError(comms[0], &state), ncclInvalidUsage);
  EXPECT_EQ(sum(0), ncclInvalidUsage);
  EXPECT_EQ(ncclCommAbort(comms[0]), ncclInvalidUsage);
}

TEST_F(StandIn, DestroysOnlyOnceFinalizeHasEnded) {
  EXPECT_EQ(ncclCommDestroy(comms[0]), ncclInvalidUsage);
  EXPECT_EQ(ncclCommFinalize(comms[0]), ncclInProgress);
  EXPECT_EQ(ncclCommDestroy(comms[0]), ncclInvalidUsage);
  EXPECT_EQ(settle(), kDone);
  EXPECT_EQ(ncclCommDestroy(comms[0]), ncclSuccess);
}

}  // namespace
