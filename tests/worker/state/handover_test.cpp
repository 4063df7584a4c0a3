#include "worker/state/handover.h"

#include <ATen/ops/from_blob.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/error.h"
#include "tests/support/ranks.h"
#include "worker/agreement/agreement.h"
#include "worker/agreement/job_config.h"
#include "worker/state/run_notes.h"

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
  const Handover handover = plan_handover(std::vector<StateVersion>{{1, 8}, {1, 9}, {1, 9, 1}, {}});
  EXPECT_EQ(handover.source, 2);
  EXPECT_THAT(handover.rounds, ElementsAre(ElementsAre(1, 3), ElementsAre(0)));
}

TEST(Handover, SendsAFrozenTensorOnlyIfAReceiverLacksIt) {
  constexpr std::int64_t kFloats = 1 << 18;
  run_ranks(3, [](Communicator& communicator) {
    const auto own = static_cast<float>(communicator.rank());
    std::vector<float> same(kFloats, 7);
    std::vector<float> differing(kFloats / 4, own == 2 ? 1 : 0);
    std::int64_t step = communicator.rank() + 5;
    Registry registry;
    registry.add("same", at::from_blob(same.data(), {kFloats}), Placement::kFrozen);
    registry.add("differing", at::from_blob(differing.data(), {kFloats / 4}), Placement::kFrozen);
    registry.add("step", step);
    hand_over(registry, communicator, *make_cpu_device(), /*source=*/0, std::array{2});
    EXPECT_EQ(differing.back(), 0);
    EXPECT_EQ(step, own == 1 ? 6 : 5);
    EXPECT_LT(communicator.bytes_sent(), kFloats * sizeof(float) / 2);
  });
}

TEST(RunNotes, AreTheSameAfterEncodingAndDecoding) {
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
    JobConfig config = config_of({});
    if (communicator.rank() == 1) config.front().value = "0.0.1";
    HostValues host{communicator};
    EXPECT_THAT([&] { require_same_config(host, config); },
                testing::ThrowsMessage<AgreedFailure>(AllOf(HasSubstr("release"), HasSubstr("0.0.1 on rank 1"))));
  });
}

TEST(JobConfig, AJoinerInheritsAnExactRunsSettingsAndIsRefusedIfItDiffers) {
  const Settings job{.micro_batch = 7, .exact = true, .threads = 3, .tf32_is_named = true};
  const std::string encoded = encode_config_message(config_of(job), inherited_from(job));
  const Settings joiner = inherit({.exact = true}, inherited_from_message(encoded));
  EXPECT_TRUE(joiner.tf32_is_named);
  EXPECT_NO_THROW(require_config_of_job(config_of(joiner), encoded));
  EXPECT_THAT([&] { require_config_of_job(config_of({}), encoded); },
              testing::ThrowsMessage<InputError>(HasSubstr("--exact: off here; on there")));
  EXPECT_THAT([] { inherited_from_message("\"another\"\"format\""); },
              testing::ThrowsMessage<InputError>(HasSubstr("Run the same build")));
}

}  // namespace
}  // namespace lockstep
