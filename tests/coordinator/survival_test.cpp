// The membership of a job of three workers with --min-workers 2.
#include <set>

#include "base/random.h"
#include "tests/coordinator/membership_fixture.h"

namespace lockstep {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::vector<std::int64_t> pids_of(const proto::Group& group) {
  std::vector<std::int64_t> pids;
  for (const proto::Worker& worker : group.workers()) pids.push_back(worker.pid());
  return pids;
}

class SurvivalTest : public MembershipTest {
 protected:
  SurvivalTest() : MembershipTest(/*min_workers=*/2) {}

  void ready(ConnectionId connection, std::uint64_t generation = 0) {
    proto::FromWorker message = in_generation(generation);
    message.mutable_ready();
    membership.receive(connection, message);
  }

  void answer(std::initializer_list<int> connections) {
    for (const int connection : connections) heartbeat(connection, 8, "reduce", /*answers=*/true);
    membership.advance(Membership::kShortestFailureCheck);
  }

  // Registers a worker that was in a group of an earlier coordinator.
  void register_again(int claimed, std::uint64_t generation, std::initializer_list<int> claims) {
    proto::FromWorker message = claim(claimed, 3);
    proto::Group& group = *message.mutable_registration()->mutable_group();
    group.set_generation(generation);
    group.set_job(77);
    for (const int member : claims) {
      proto::Worker& worker = *group.add_workers();
      worker.set_rank(group.workers_size() - 1);
      worker.set_pid(400 + member);
      worker.set_incarnation(1400 + member);
    }
    message.mutable_registration()->set_terms("the config");
    membership.receive(claimed, message);
  }
};

TEST_F(SurvivalTest, SurvivorsKeepTheirOrderAndJobId) {
  form();
  const std::uint64_t job = last_to(1).group().job();
  membership.disconnect(0);
  const proto::Group group = last_to(1).group();
  EXPECT_THAT(pids_of(group), ElementsAre(401, 402));
  EXPECT_EQ(group.generation(), 2);
  EXPECT_EQ(group.job(), job);
  EXPECT_THAT(group.reason(), HasSubstr("rank 0 (node, pid 400) died"));
  membership.disconnect(2);
  expect_ending(1, Cause::DIED, "That leaves 1 worker, and --min-workers is 2.");
}

TEST_F(SurvivalTest, ASilentWorkerIsDismissedAndNoLongerHeard) {
  form();
  membership.advance(Seconds{6});
  for (const int rank : {0, 2}) heartbeat(rank, 5, "forward");
  membership.advance(Seconds{6});
  EXPECT_THAT(last_to(1).dismissal(), HasSubstr("has been silent"));
  EXPECT_THAT(membership.take_ranks_to_kill(), ElementsAre(1));
  contribute(1, "stale", 2);
  contribute(0, "a", 2);
  contribute(2, "c", 2);
  EXPECT_THAT(last_to(0).gathered().contributions(), ElementsAre("a", "c"));
}

TEST_F(SurvivalTest, ANewcomerJoinsOnlyOnceItAndTheGroupAreReady) {
  form();
  proto::FromWorker job_config = in_generation(1);
  job_config.set_terms("the config");
  membership.receive(0, job_config);
  membership.disconnect(1);
  membership.receive(7, registration("node", 7));
  const proto::Welcome welcome = last_to(7).welcome();
  EXPECT_TRUE(welcome.late());
  EXPECT_EQ(welcome.terms(), "the config");
  EXPECT_EQ(welcome.slot(), 1);  // The slot, and so the GPU, of the lost worker.

  heartbeat(0, 5, "forward");
  EXPECT_FALSE(last_to(0).pulse().newcomer_waits());
  ready(7);
  heartbeat(0, 5, "forward");
  EXPECT_TRUE(last_to(0).pulse().newcomer_waits());
  ready(2, /*generation=*/2);
  ready(0, /*generation=*/2);
  EXPECT_EQ(last_to(7).generation(), 3);
  EXPECT_THAT(pids_of(last_to(7).group()), ElementsAre(400, 402, 7));
}

TEST_F(SurvivalTest, ASpareWaitsForRoomAndItsLossDisturbsNobody) {
  form();
  for (const int spare : {7, 8}) {
    membership.receive(spare, registration("other", spare));
    ready(spare);
  }
  membership.disconnect(7);
  heartbeat(0, 5, "forward");
  EXPECT_EQ(last_to(0).generation(), 1);
  EXPECT_FALSE(last_to(0).pulse().newcomer_waits());
  membership.disconnect(1);
  EXPECT_THAT(pids_of(last_to(0).group()), ElementsAre(400, 402, 8));
}

TEST_F(SurvivalTest, AWorkerThatComesWhileTheJobLoadsGetsItsConfigLater) {
  form();
  membership.receive(7, registration("other", 7));
  EXPECT_EQ(last_to(7).welcome().terms(), "");
  proto::FromWorker job_config = in_generation(1);
  job_config.set_terms("the config");
  membership.receive(0, job_config);
  EXPECT_EQ(last_to(7).welcome().terms(), "the config");
}

TEST_F(SurvivalTest, AReturningWorkerGetsItsSlotBackOnlyIfFree) {
  form();
  membership.disconnect(1);
  for (const int sleeper : {7, 8}) {
    proto::FromWorker message = registration("node", sleeper);
    message.mutable_registration()->set_slot(1);
    membership.receive(sleeper, message);
  }
  EXPECT_EQ(last_to(7).welcome().slot(), 1);
  EXPECT_EQ(last_to(8).welcome().slot(), 3);
}

TEST_F(SurvivalTest, StartsWithFewerWorkersAfterTheJoinTimeout) {
  membership.receive(0, claim(0, 3));
  membership.advance(Seconds{9});
  EXPECT_FALSE(membership.ending());
  heartbeat(0, 0, "");
  membership.receive(2, claim(2, 3));
  membership.advance(Seconds{6});
  EXPECT_THAT(pids_of(last_to(0).group()), ElementsAre(400, 402));
}

TEST_F(SurvivalTest, AStuckWorkerIsLeftOutButABrokenConnectionBlamesNobody) {
  form();
  report_trouble(0, /*stalled=*/false);
  heartbeat(1, 8, "input", /*answers=*/true);
  answer({0, 2});
  EXPECT_THAT(pids_of(last_to(1).group()), ElementsAre(400, 401, 402));

  contribute(0, "", 2);
  contribute(1, "", 2);
  report_trouble(0, /*stalled=*/true, 2);
  answer({0, 1, 2});
  EXPECT_THAT(last_to(2).dismissal(), HasSubstr("rank 2 (node, pid 402) is alive but behind"));
  EXPECT_THAT(pids_of(last_to(0).group()), ElementsAre(400, 401));
}

TEST_F(SurvivalTest, GroupsThatNeverMakeAStepComeToAnEnd) {
  form();
  heartbeat(0, 8, "reduce");
  for (std::uint64_t generation = 1; generation <= Membership::kMostStalledGroups; ++generation) {
    EXPECT_FALSE(membership.ending());
    report_trouble(0, /*stalled=*/false, generation);
    answer({0, 1, 2});
  }
  expect_ending(1, Cause::STALLED, "fared no better");
}

TEST_F(SurvivalTest, ALossAfterOneHasLeftDoesNotUndoTheEnd) {
  form();
  leave(0);
  membership.disconnect(1);
  expect_ending(2, Cause::FINISHED, "left");
}

TEST_F(SurvivalTest, ARestartedCoordinatorAdoptsTheLatestGroupUnchanged) {
  membership.receive(7, registration("other", 7));
  register_again(0, 4, {0, 1, 2});  // This worker missed its dismissal.
  register_again(2, 5, {1, 2});
  EXPECT_TRUE(last_to(0).has_dismissal());
  EXPECT_EQ(last_to(7).welcome().terms(), "the config");
  register_again(1, 4, {0, 1, 2});  // This worker missed the new group.
  EXPECT_EQ(last_to(1).group().generation(), 5);
  membership.receive(8, registration("other", 8));
  EXPECT_EQ(last_to(8).welcome().terms(), "the config");
  EXPECT_EQ(last_to(8).generation(), 5);
}

TEST_F(SurvivalTest, AGroupWhoseGenerationWouldWrapIsRefused) {
  register_again(0, UINT64_MAX, {0, 1, 2});
  EXPECT_EQ(last_to(0).ending().cause(), proto::Ending::REFUSED);
}

TEST_F(SurvivalTest, ADeathWhileTheCoordinatorWasAwayIsDetected) {
  register_again(0, 4, {0, 1, 2});
  register_again(2, 4, {0, 1, 2});
  report_trouble(0, /*stalled=*/false, 4);
  answer({0, 2});
  membership.advance(Membership::kLongestFailureCheck);
  EXPECT_THAT(pids_of(last_to(0).group()), ElementsAre(400, 402));
}

TEST(Survival, NoOrderOfEventsGivesAnInvalidOrOutOfOrderGroup) {
  SilentLog log;
  int groups = 0;
  for (std::uint64_t seed = 0; seed < 300; ++seed) {
    Random random{seed};
    Membership membership{4, log, 2};
    std::map<ConnectionId, std::uint64_t> generations;
    std::set<ConnectionId> dismissed;
    ConnectionId next = 0;
    for (int event = 0; event < 100; ++event) {
      const std::int64_t kind = next < 4 ? 0 : random.below(11);
      const auto who = kind < 2 ? next++ : static_cast<ConnectionId>(random.below(static_cast<std::int64_t>(next)));
      proto::FromWorker message = in_generation(generations[who]);
      if (kind < 2) message = registration("node", static_cast<int>(who));
      if (kind >= 2 && kind < 6) message.mutable_ready();
      if (kind == 6) message.mutable_trouble()->set_stalled(true);
      if (kind == 7) message.set_failure("x");
      if (kind == 8) membership.disconnect(who);
      if (kind == 9) message.mutable_withdrawal();
      membership.receive(who, message);
      membership.advance(Seconds{0.2});
      for (const auto& [to, told] : membership.take_deliveries()) {
        ASSERT_FALSE(dismissed.contains(to)) << "seed " << seed;
        if (told->has_dismissal()) dismissed.insert(to);
        if (!told->has_group()) continue;
        ++groups;
        ASSERT_GT(told->generation(), std::exchange(generations[to], told->generation())) << "seed " << seed;
        const std::vector<std::int64_t> pids = pids_of(told->group());
        ASSERT_EQ(std::ranges::count(pids, to), 1) << "seed " << seed;
        ASSERT_TRUE(pids.size() >= 2 && pids.size() <= 4) << "seed " << seed;
      }
    }
  }
  EXPECT_GT(groups, 3000);
}

}  // namespace
}  // namespace lockstep
