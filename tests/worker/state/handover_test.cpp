#include "worker/state/handover.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/error.h"
#include "tests/support/ranks.h"
#include "worker/agreement/agreement.h"
#include "worker/agreement/job_config.h"
#include "worker/run/run_notes.h"

namespace lockstep {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(Handover, EqualStatesStayWhereTheyAre) {
  EXPECT_TRUE(plan_handover(std::vector<StateVersion>(3, {1, 9})).rounds.empty());
}

TEST(Handover, WithNoStateRankZeroReadsOneForAll) {
  const Handover handover = plan_handover(std::vector<StateVersion>(3));
  EXPECT_TRUE(handover.from_folder);
  EXPECT_THAT(handover.rounds, ElementsAre(ElementsAre(1, 2)));
}

TEST(Handover, OneOlderCopyIsKeptWhileThereIsOnlyOneOfTheNewest) {
  const Handover handover = plan_handover(std::vector<StateVersion>{{1, 8}, {1, 9}, {1, 9, 9}, {}});
  EXPECT_EQ(handover.giver, 2);
  EXPECT_THAT(handover.rounds, ElementsAre(ElementsAre(1, 3), ElementsAre(0)));
}

TEST(RunNotes, SurviveTheJourney) {
  const RunNotes notes{
      true, 4, false, true, {.step = 9, .loss = 0.1}, Evaluation{21, {{"a \"b\"\n", 0.3}, {"loss", 32}}}};
  const RunNotes copy = RunNotes::decode(notes.encode());
  EXPECT_EQ(copy.first_step, 4);
  EXPECT_EQ(copy.last_step.loss, 0.1);
  EXPECT_EQ(copy.evaluation->metrics, notes.evaluation->metrics);
  EXPECT_FALSE(RunNotes::decode(RunNotes{}.encode()).evaluation);
}

TEST(JobConfig, AnotherReleaseIsNamedWithItsRanks) {
  run_ranks(3, [](Communicator& communicator) {
    JobConfig terms = terms_of({});
    if (communicator.rank() == 1) terms.front().value = "0.0.1";
    HostValues host{communicator};
    EXPECT_THAT([&] { require_same_terms(host, terms); },
                testing::ThrowsMessage<AgreedFailure>(AllOf(HasSubstr("release"), HasSubstr("0.0.1 on rank 1"))));
  });
}

}  // namespace
}  // namespace lockstep
