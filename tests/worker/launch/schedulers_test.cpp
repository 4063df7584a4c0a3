// What a worker makes of the variables of Slurm, Kubernetes and TF_CONFIG. tests/deploy tries the real ones.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>

#include "base/error.h"
#include "base/text.h"
#include "tests/support/scratch.h"
#include "worker/hardware/core_advice.h"
#include "worker/launch/launcher.h"
#include "worker/membership/hang_watchdog.h"
#include "worker/membership/liveness_file.h"
#include "worker/membership/rendezvous.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

Environment with(Environment environment, const Environment& changes) {
  for (const auto& [name, value] : changes) environment[name] = value;
  return environment;
}

// "RANK of SIZE at PLACE", or else the refusal.
std::string outcome(const Environment& environment, bool has_token = true) {
  try {
    const Launcher launcher = detect_launcher(environment);
    const auto place = find_rank_zero_address(launcher, environment, has_token);
    return text(launcher.rank, " of ", launcher.size, place ? " at " + place->spelled() : "");
  } catch (const InputError& error) {
    return error.what();
  }
}

const Environment kStep{{"SLURM_JOB_ID", "7"},
                        {"SLURM_STEP_ID", "2"},
                        {"SLURM_PROCID", "1"},
                        {"SLURM_NTASKS", "8"},
                        {"SLURM_STEP_NUM_TASKS", "4"},
                        {"SLURM_STEP_NUM_NODES", "2"},
                        {"SLURM_STEP_NODELIST", "gpu[08-09]"}};

TEST(Slurm, MpiIsStartedOnlyUnderThisStepsPmix) {
  EXPECT_NE(detect_launcher(kStep).rendezvous, RendezvousKind::kMpi);
  EXPECT_EQ(detect_launcher(with(kStep, {{"PMIX_NAMESPACE", "slurm.pmix.7.2"}})).rendezvous, RendezvousKind::kMpi);
  EXPECT_NE(detect_launcher(with(kStep, {{"PMIX_NAMESPACE", "slurm.pmix.7.0"}})).rendezvous, RendezvousKind::kMpi);
}

TEST(Slurm, SallocsShellIsNoStep) { EXPECT_EQ(outcome(with(kStep, {{"SLURM_STEP_ID", "4294967290"}})), "0 of 1"); }

TEST(Slurm, TheStoreIsTheLastResort) {
  EXPECT_THAT(outcome(kStep), testing::StartsWith("1 of 4 at gpu08:2"));
  EXPECT_THAT(outcome(with(kStep, {{"SLURM_STEP_NUM_NODES", "1"}}), false), HasSubstr("at 127.0.0.1:2"));
  EXPECT_EQ(outcome(kStep, false), "1 of 4");
  EXPECT_EQ(outcome(with(kStep, {{"MASTER_PORT", "29500"}})), "1 of 4");
}

const Environment kPod{
    {"JOB_COMPLETION_INDEX", "2"}, {"WORLD_SIZE", "12"}, {"MASTER_ADDR", "job-0.job"}, {"MASTER_PORT", "7000"}};

TEST(IndexedJob, RanksFollowThePodsIndex) {
  EXPECT_EQ(outcome(kPod), "2 of 12 at job-0.job:7000");
  const Environment of_four = with(kPod, {{"LOCAL_WORLD_SIZE", "4"}, {"LOCAL_RANK", "3"}});
  EXPECT_EQ(outcome(of_four), "11 of 12 at job-0.job:7000");
  EXPECT_EQ(detect_launcher(of_four).local_rank, 3);
}

TEST(IndexedJob, YieldsToALauncherInThePodAndLeavesASweepAlone) {
  EXPECT_EQ(outcome(with(kPod, {{"RANK", "5"}})), "5 of 12");
  EXPECT_EQ(outcome({{"JOB_COMPLETION_INDEX", "2"}}), "0 of 1");
}

TEST(IndexedJob, SizesMustAddUp) {
  EXPECT_THAT(outcome(with(kPod, {{"WORLD_SIZE", "2"}})), HasSubstr("JOB_COMPLETION_INDEX is '2'"));
  EXPECT_THAT(outcome(with(kPod, {{"LOCAL_WORLD_SIZE", "5"}})), HasSubstr("pods of 5 workers cannot"));
  EXPECT_THAT(outcome(with(kPod, {{"LOCAL_WORLD_SIZE", "4"}})), HasSubstr("LOCAL_RANK is not set"));
}

const Environment kTrainJobPod{{"JOB_COMPLETION_INDEX", "2"},
                               {"PET_NNODES", "3"},
                               {"PET_NODE_RANK", "2"},
                               {"PET_NPROC_PER_NODE", "auto"},
                               {"PET_MASTER_ADDR", "job-node-0-0.job"},
                               {"PET_MASTER_PORT", "29500"}};

TEST(TrainJob, RanksFollowThePodsIndexUnlessTorchrunIsInThePod) {
  EXPECT_EQ(outcome(kTrainJobPod), "2 of 3 at job-node-0-0.job:29500");
  EXPECT_EQ(outcome(with(kTrainJobPod, {{"LOCAL_WORLD_SIZE", "4"}, {"LOCAL_RANK", "1"}})),
            "9 of 12 at job-node-0-0.job:29500");
  EXPECT_EQ(outcome(with(kTrainJobPod, {{"RANK", "5"}, {"WORLD_SIZE", "6"}})), "5 of 6");
}

TEST(TrainJob, NonsenseIsNamed) {
  EXPECT_THAT(outcome(with(kTrainJobPod, {{"PET_NNODES", "1:4"}})), HasSubstr("PET_NNODES is '1:4'"));
  EXPECT_THAT(outcome(with(kTrainJobPod, {{"PET_MASTER_PORT", "x"}})), HasSubstr("PET_MASTER_PORT is 'x'"));
}

std::string as_task(const std::string& task,
                    const std::string& cluster = R"({"worker": ["b:2", "c:3"], "ps": ["p:9"], "chief": ["a:1"]})") {
  return outcome({{"TF_CONFIG", text(R"({"cluster": )", cluster, R"(, "task": )", task, "}")}});
}

TEST(TfConfig, TheChiefComesFirst) {
  EXPECT_EQ(as_task(R"({"type": "chief"})"), "0 of 3 at a:1");
  EXPECT_EQ(as_task(R"({"type": "worker", "index": 0})"), "1 of 3 at a:1");
  EXPECT_EQ(as_task(R"({"type": "worker", "index": "1"})"), "2 of 3 at a:1");
  EXPECT_EQ(as_task(R"({"type": "worker", "index": 1})", R"({"worker": ["[::1]:2", "c:3"]})"), "1 of 2 at [::1]:2");
  EXPECT_EQ(as_task(R"({"type": "worker", "index": 0})", R"({"master": ["m:1"], "worker": ["b:2"]})"), "1 of 2 at m:1");
}

TEST(TfConfig, WithoutAClusterItIsNoLauncher) {
  for (const char* config : {"", "{}", R"({"cluster": {}, "task": {"type": "worker", "index": 0}})",
                             R"({"cluster": {"worker": ["a:1"]}})"}) {
    EXPECT_EQ(detect_launcher(with(kStep, {{"TF_CONFIG", config}})).name, kSrun) << config;
  }
}

TEST(TfConfig, NonsenseIsNamed) {
  EXPECT_THAT(outcome({{"TF_CONFIG", "{'cluster': {}}"}}), HasSubstr("TF_CONFIG is not a JSON object"));
  EXPECT_THAT(as_task(R"({"type": "ps", "index": 0})"), HasSubstr("makes this task a 'ps'"));
  EXPECT_THAT(as_task("null"), HasSubstr("as task.type"));
  for (const char* index : {"2", "-1", "0.5", "[]", R"("x")"}) {
    EXPECT_THAT(as_task(text(R"({"type": "worker", "index": )", index, "}")), HasSubstr("lists 2 tasks")) << index;
  }
  EXPECT_THAT(as_task(R"({"type": "worker"})", R"({"worker": "a:1"})"), HasSubstr("under cluster.worker"));
  EXPECT_THAT(as_task(R"({"type": "worker"})", R"({"worker": ["a", "b"]})"), HasSubstr("'a' where HOST:PORT"));
}

TEST(MeetAtRankZero, BeyondThisHostNoRankGoesWithoutAToken) {
  SilentLog log;
  const auto meet = [&] { meet_at_rank_zero({"127.invalid", 7000}, {.claim = RankClaim{1, 2}}, log, {}); };
  EXPECT_THAT(meet, testing::ThrowsMessage<InputError>(HasSubstr("LOCKSTEP_TOKEN")));
}

TEST(CoreAdvice, NamesSrunsFlag) {
  const std::vector<Allocation> pinned{{.allowance = {{0}}}};
  EXPECT_THAT(*advice_on_slurm_step(pinned, {{"SLURM_CPUS_PER_TASK", "8"}}), HasSubstr("srun --cpus-per-task 8"));
  EXPECT_EQ(advice_on_slurm_step(pinned, {}), std::nullopt);
  EXPECT_EQ(advice_on_slurm_step(std::vector<Allocation>{{.allowance = {{0, 1}}}}, {{"SLURM_CPUS_PER_TASK", "2"}}),
            std::nullopt);
}

TEST(CoreAdvice, NamesAQuotaThatLeavesOneCore) {
  const auto advice = [](const char* cores, double quota) {
    return advice_on_quota(std::vector(2, Allocation{.allowance = {parse_core_list(cores), {quota, "/pod"}}}));
  };
  EXPECT_THAT(*advice("0-15", 2.5), HasSubstr("quota of 2.5 leaves each worker 1 core where it could have 8"));
  EXPECT_EQ(advice("0-15", 4), std::nullopt);
  EXPECT_EQ(advice("0-1", 1), std::nullopt);
  EXPECT_EQ(advice("0-15", 0), std::nullopt);
}

TEST(LivenessFile, IsRefreshedByProgressAndRemovedAtTheEnd) {
  const fs::path file = fs::path{testing::TempDir()} / text("lockstep-progress-", ::getpid());
  LivenessFile liveness{file};
  EXPECT_FALSE(exists(file));
  liveness.touch();
  const auto long_ago = last_write_time(file) - std::chrono::hours{1};
  last_write_time(file, long_ago);
  {
    LivenessFile neighbours{file};
    neighbours.touch();
    EXPECT_GT(last_write_time(file), long_ago);
  }
  EXPECT_FALSE(exists(file));
  EXPECT_THAT([&] { LivenessFile{file / "below"}; },
              testing::ThrowsMessage<InputError>(HasSubstr("folder is missing")));
}

TEST(LivenessFile, IsTouchedWhileDataIsLoaded) {
  const ScratchFolder scratch;
  LivenessFile liveness{scratch.path("progress")};
  SilentLog log;
  HangWatchdog watch{Seconds{600}, liveness, log};
  watch.note_progress(0, "loading");
  const Deadline deadline = Deadline::after(Seconds{60});
  while (!fs::exists(scratch.path("progress")) && !deadline.passed()) std::this_thread::sleep_for(Seconds{0.01});
  EXPECT_TRUE(fs::exists(scratch.path("progress")));
}

}  // namespace
}  // namespace lockstep
