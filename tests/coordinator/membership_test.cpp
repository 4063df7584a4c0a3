#include "base/random.h"
#include "base/ranks.h"
#include "tests/coordinator/membership_fixture.h"

namespace lockstep {
namespace {

using testing::ElementsAre;

TEST_F(MembershipTest, FormsOnceAllHaveComeWithEachHostsRanksTogether) {
  membership.receive(0, registration("a", 10));
  membership.receive(1, registration("b", 11));
  EXPECT_FALSE(last_to(0).has_group());
  membership.receive(2, registration("a", 12));

  const proto::ToWorker message = last_to(1);
  EXPECT_EQ(message.generation(), 1);
  std::vector<std::pair<std::int64_t, std::uint64_t>> pids_and_incarnations;
  for (const auto& worker : message.group().workers())
    pids_and_incarnations.emplace_back(worker.pid(), worker.incarnation());
  EXPECT_THAT(pids_and_incarnations,
              ElementsAre(testing::Pair(10, 1010), testing::Pair(12, 1012), testing::Pair(11, 1011)));
}

TEST_F(MembershipTest, RefusesAWrongClaimVersionOrExtraWorkerAndGoesOn) {
  membership.receive(1, claim(1, 3));
  proto::FromWorker twin = claim(1, 3);
  twin.mutable_registration()->set_incarnation(7);
  membership.receive(7, twin);
  expect_ending(7, Cause::REFUSED, "the worker on node (pid 401) has already claimed rank 1");
  membership.receive(8, claim(0, 4));
  expect_ending(8, Cause::REFUSED, "expects 3 workers, but the worker was launched as rank 0 of 4");
  proto::FromWorker newer = claim(0, 3);
  newer.mutable_registration()->set_version(static_cast<proto::Version>(2));
  membership.receive(9, newer);
  expect_ending(9, Cause::REFUSED, "version 2");

  membership.receive(0, claim(0, 3));
  membership.receive(2, claim(2, 3));
  membership.receive(10, registration("late", 1));
  expect_ending(10, Cause::REFUSED, "already has its 3 workers");
  for (const ConnectionId refused : {7, 8, 9, 10}) membership.disconnect(refused);
  EXPECT_FALSE(membership.ending());
  EXPECT_EQ(last_to(0).group().workers_size(), 3);
}

TEST_F(MembershipTest, NamesRanksThatNeverRegisterCountingFromTheLastArrival) {
  membership.receive(0, claim(0, 3));
  membership.advance(Seconds{4});
  membership.receive(2, claim(2, 3));
  membership.advance(Seconds{4});
  EXPECT_FALSE(membership.ending());
  membership.advance(Seconds{1.5});
  expect_ending(0, Cause::MISSING, "rank 1 never registered: 2 of 3 workers came");
}

TEST_F(MembershipTest, AnUnrankedWorkerCanBeReplacedBeforeTheStart) {
  membership.receive(9, registration("a", 9));
  membership.disconnect(9);
  for (int connection = 0; connection < 3; ++connection) membership.receive(connection, registration("a", connection));
  EXPECT_EQ(last_to(0).group().workers_size(), 3);
}

TEST_F(MembershipTest, AnExitThatTheLauncherReportsReachesLaterWorkers) {
  membership.process_ended(1, "exited with status 127");
  membership.receive(0, claim(0, 3));
  expect_ending(0, Cause::DIED, "rank 1 exited with status 127 before it registered");
}

TEST_F(MembershipTest, GathersByRankAndDropsOtherGenerations) {
  form();
  contribute(2, "c");
  contribute(0, "");
  contribute(1, "stale", 0);
  EXPECT_FALSE(last_to(0).has_gathered());
  contribute(1, "b");
  EXPECT_THAT(last_to(0).gathered().contributions(), ElementsAre("", "b", "c"));
}

TEST_F(MembershipTest, NamesTheFirstToDieAndNotThoseWhoFollow) {
  form();
  heartbeat(2, 120, "backward");
  membership.disconnect(2);
  membership.disconnect(1);
  expect_ending(0, Cause::DIED, "rank 2 (node, pid 402) died; it was last seen in step 120 (backward)");
  EXPECT_TRUE(membership.any_connected());
  membership.disconnect(0);
  EXPECT_FALSE(membership.any_connected());
}

TEST_F(MembershipTest, SilenceIsDeathButLackOfProgressIsNot) {
  form();
  for (int round = 0; round < 100; ++round) {
    for (int rank = 0; rank < 3; ++rank) heartbeat(rank, 5, "save");
    membership.advance(Seconds{9});
  }
  EXPECT_FALSE(membership.ending());
  heartbeat(0, 5, "save");
  heartbeat(2, 5, "save");
  membership.advance(Seconds{2});
  for (const int rank : {0, 1}) expect_ending(rank, Cause::SILENT, "rank 1 (node, pid 401) has been silent for 11.0 s");
}

TEST_F(MembershipTest, AStallNamesWhoIsBehindRatherThanWhoWasAwaited) {
  form();
  report_trouble(0);
  EXPECT_TRUE(last_to(1).has_roll_call());
  heartbeat(0, 8, "reduce", true);
  heartbeat(1, 8, "input", true);
  heartbeat(2, 8, "reduce", true);
  membership.advance(Membership::kShortestFailureCheck);
  expect_ending(2, Cause::STALLED, "rank 1 (node, pid 401) is alive but behind, in step 8 (input)");
  expect_ending(2, Cause::STALLED, "ranks 0, 2 in step 8 (reduce). Rank 0 gave up: nothing from rank 2");
  EXPECT_EQ(membership.ending()->at_fault_size(), 1);
}

TEST_F(MembershipTest, AStallWithNobodyBehindBlamesNobody) {
  form();
  report_trouble(0);
  for (int rank = 0; rank < 3; ++rank) heartbeat(rank, 8, "reduce", true);
  membership.advance(Membership::kShortestFailureCheck);
  expect_ending(0, Cause::STALLED, "none is behind");
}

TEST_F(MembershipTest, AFailureCheckWaitsForTheRankThatDoesNotAnswer) {
  form();
  report_trouble(0);
  heartbeat(0, 8, "reduce", true);
  heartbeat(2, 8, "reduce", true);
  membership.advance(Seconds{9});
  EXPECT_FALSE(membership.ending());
  for (const int rank : {0, 2}) heartbeat(rank, 8, "reduce");
  membership.advance(Seconds{2});
  expect_ending(0, Cause::SILENT, "rank 1 ");
}

TEST_F(MembershipTest, ARankThatWaitsFurtherOnIsNotBehind) {
  form();
  report_trouble(0);
  heartbeat(0, 8, "other", true);
  for (const int rank : {1, 2}) heartbeat(rank, 8, "communication", true);
  membership.advance(Membership::kShortestFailureCheck);
  expect_ending(0, Cause::STALLED, "none is behind");
}

TEST_F(MembershipTest, AWorkerThatFreezesAfterTheEndIsNotWaitedFor) {
  form();
  for (const int rank : {0, 1}) membership.disconnect(rank);
  membership.advance(Seconds{11});
  EXPECT_THAT(membership.take_ranks_to_kill(), ElementsAre(2));
  EXPECT_FALSE(membership.any_connected());
}

TEST_F(MembershipTest, FinishesWhenAllHaveLeft) {
  form();
  leave(0);
  leave(0);
  leave(1);
  membership.disconnect(1);
  EXPECT_FALSE(membership.ending());
  leave(2);
  expect_ending(0, Cause::FINISHED, "all workers have left");
  EXPECT_EQ(membership.ending()->status(), 75);
}

TEST(Membership, AnyOrderOfEventsEndsWithEachWorkerToldAtMostOnce) {
  SilentLog log;
  for (std::uint64_t seed = 0; seed < 300; ++seed) {
    Random random{seed};
    Membership membership{3, log};
    for (int rank = 0; rank < 2; ++rank) membership.receive(rank, claim(rank, 3));
    if (seed % 4 != 0) membership.receive(2, registration("b", 2));
    for (int event = 0; event < 20; ++event) {
      const auto who = static_cast<ConnectionId>(1 + random.below(3));
      proto::FromWorker message = in_generation(random.below(2));
      const std::int64_t kind = random.below(20);
      if (kind < 5) message.set_contribution("x");
      if (kind == 5) message.mutable_trouble()->set_stalled(seed % 2 == 0);
      if (kind == 6) message.set_failure("x");
      if (kind == 7) message.mutable_leave();
      if (kind == 8) membership.disconnect(who);
      membership.receive(who, message);
      membership.advance(Seconds{0.1});
    }
    membership.advance(Seconds{11});
    std::map<ConnectionId, int> endings;
    for (const Delivery& delivery : membership.take_deliveries())
      endings[delivery.to] += delivery.message->has_ending();
    EXPECT_EQ(endings[0], 1) << "seed " << seed;
    EXPECT_THAT(endings, testing::Each(testing::Pair(testing::_, testing::Le(1)))) << "seed " << seed;
  }
}

TEST(NameRanks, ShortensRuns) {
  EXPECT_EQ(name_ranks(std::vector{3}), "rank 3");
  EXPECT_EQ(name_ranks(std::vector{0, 1, 2, 5, 7, 8}), "ranks 0-2, 5, 7-8");
}

}  // namespace
}  // namespace lockstep
