#include "worker/membership/launch.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>

#include "tests/support/messages.h"
#include "tests/worker/connect/stand_ins.h"
#include "worker/hardware/allocation.h"
#include "worker/hardware/core_advice.h"
#include "worker/launch/process.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;

auto refused_with(const std::string& words) { return testing::ThrowsMessage<InputError>(HasSubstr(words)); }

Environment slurm_step() {
  return {{"SLURM_STEP_ID", "0"}, {"SLURM_PROCID", "1"}, {"SLURM_NTASKS", "4"}, {"SLURM_LOCALID", "1"}};
}

TEST(Launcher, TheInnermostWins) {
  Environment environment = slurm_step();
  EXPECT_EQ(detect_launcher(environment).name, "Slurm's srun");
  environment.insert(
      {{"OMPI_COMM_WORLD_RANK", "5"}, {"OMPI_COMM_WORLD_SIZE", "8"}, {"OMPI_COMM_WORLD_LOCAL_RANK", "1"}});
  const Launcher mpirun = detect_launcher(environment);
  EXPECT_EQ(std::tuple(mpirun.rendezvous, mpirun.rank, mpirun.size, mpirun.local_rank),
            std::tuple(RendezvousKind::kMpi, 5, 8, 1));
  environment.insert({{"RANK", "6"}, {"WORLD_SIZE", "16"}});
  EXPECT_EQ(detect_launcher(environment).rank, 5);
  environment.insert({"TORCHELASTIC_RUN_ID", "none"});
  EXPECT_EQ(detect_launcher(environment).rank, 6);
  environment.insert({{"LOCKSTEP_RANK", "2"}, {"LOCKSTEP_SIZE", "3"}});
  EXPECT_EQ(detect_launcher(environment).rank, 2);
}

TEST(Launcher, ABatchScriptOrAStrayVariableIsNoLauncher) {
  EXPECT_EQ(detect_launcher({{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "4"}}).size, 1);
  EXPECT_EQ(detect_launcher({{"RANK", "captain"}}).size, 1);
}

TEST(Launcher, NonsenseNamesTheVariable) {
  EXPECT_THAT([] { detect_launcher({{"RANK", "4"}, {"WORLD_SIZE", "4"}}); }, refused_with("RANK is"));
  EXPECT_THAT([] { detect_launcher({{"RANK", "0"}, {"WORLD_SIZE", "2x"}}); }, refused_with("WORLD_SIZE is"));
  EXPECT_THAT([] { detect_launcher({{"OMPI_COMM_WORLD_SIZE", "2"}}); },
              refused_with("OMPI_COMM_WORLD_RANK is not set"));
}

TEST(StoreAddress, IsTorchrunsOwnEvenInsideASlurmStep) {
  Environment environment = slurm_step();
  environment.insert({{"MASTER_ADDR", "node-a"},
                      {"MASTER_PORT", "29500"},
                      {"TORCHELASTIC_USE_AGENT_STORE", "True"},
                      {"TORCHELASTIC_RESTART_COUNT", "2"}});
  const StoreAddress address = find_store_address(environment).value_or(StoreAddress{});
  EXPECT_EQ(std::tuple(address.host, address.port, address.served_by_launcher, address.job),
            std::tuple("node-a", 29500, true, ""));
  EXPECT_FALSE(find_store_address({{"MASTER_ADDR", "node-a"}}));
  EXPECT_THAT([] { find_store_address({{"MASTER_PORT", "70000"}}); }, refused_with("MASTER_PORT is"));
}

TEST(StoreAddress, IsOnSlurmsFirstNodeAtAPortOfTheStep) {
  const auto address_of = [](const char* nodes, const char* step) {
    return find_store_address({{"SLURM_JOB_ID", "7"}, {"SLURM_STEP_ID", step}, {"SLURM_STEP_NODELIST", nodes}})
        .value_or(StoreAddress{});
  };
  EXPECT_EQ(address_of("r[0-3]n[008-011,020],login", "0").host, "r0n008");
  EXPECT_EQ(address_of("gpu-a,gpu-[1-2]", "0").host, "gpu-a");
  EXPECT_EQ(address_of("gpu-[3,5]-ib", "0").host, "gpu-3-ib");
  EXPECT_NE(address_of("a", "0").port, address_of("a", "1").port);
  EXPECT_THAT([&] { address_of("a[1-2", "0"); }, refused_with("closing bracket"));
}

TEST(ChooseGpu, FollowsTheLocalRank) {
  EXPECT_EQ(choose_gpu({}, 2, 4), 2);
  EXPECT_EQ(choose_gpu({}, 3, 1), 0);
  EXPECT_EQ(choose_gpu({}, 3, 0), std::nullopt);
  EXPECT_EQ(choose_gpu({.device = DeviceChoice::kCpu}, 0, 4), std::nullopt);
  EXPECT_EQ(choose_gpu({.transport = TransportChoice::kTcp}, 0, 4), std::nullopt);
  EXPECT_EQ(choose_gpu({.device = DeviceChoice::kCuda, .transport = TransportChoice::kTcp}, 1, 4), 1);
  EXPECT_THAT([] { choose_gpu({}, 2, 2); }, refused_with("more workers than its 2 visible GPUs"));
}

TEST(ChooseGpu, RefusesImpossiblePairs) {
  EXPECT_THAT([] { choose_gpu({.device = DeviceChoice::kCuda}, 0, 0); }, refused_with("--device cuda needs a GPU"));
  EXPECT_THAT([] { choose_gpu({.transport = TransportChoice::kNccl}, 0, 0); }, refused_with("nccl needs a GPU"));
  EXPECT_THAT([] { choose_gpu({.device = DeviceChoice::kCpu, .transport = TransportChoice::kNccl}, 0, 1); },
              refused_with("cannot go with --device cpu"));
}

TEST(Allocations, SurviveEncoding) {
  const Allocation sent{"a b", "two\n\"lines\"",      {"GPU-0", "GPU-1"},
                        1,     TransportChoice::kTcp, {{0, 2, 3}, {1.5, "/a b"}}};
  const Allocation got = Allocation::decode(sent.encode());
  EXPECT_EQ(std::tie(got.host, got.problem, got.gpu_uuids, got.gpu, got.transport, got.allowance.cores),
            std::tie(sent.host, sent.problem, sent.gpu_uuids, sent.gpu, sent.transport, sent.allowance.cores));
  EXPECT_EQ(got.allowance.quota.cores, 1.5);
  EXPECT_EQ(got.allowance.quota.group, "/a b");
}

TEST(Allocations, OneFromAnotherReleaseOrWithAnUnseenGpuIsRefused) {
  for (const std::string& encoded :
       {std::string{}, std::string{R"("node-a"""""-1 0"0,1"0"""")"}, Allocation{.gpu = 0}.encode()}) {
    EXPECT_THAT(refusal_of<GroupError>([&] { return Allocation::decode(encoded); }), HasSubstr("Use one release"));
  }
}

TEST(Allocations, ConflictsAreRefused) {
  const Allocation first{.host = "a", .gpu_uuids = {"GPU-0"}, .gpu = 0};
  const auto beside_first = [&](const Allocation& second) {
    return [=] { check_allocations(std::vector{first, second}); };
  };
  EXPECT_NO_THROW(beside_first({.host = "a", .gpu_uuids = {"GPU-1"}, .gpu = 0})());
  EXPECT_THAT(beside_first(first), refused_with("ranks 0-1 would share one GPU on a"));
  const Allocation as_another_host{.host = "a", .gpu_uuids = {"GPU-0"}, .gpu = 0, .nccl_host = "b"};
  EXPECT_NO_THROW(beside_first(Allocation::decode(as_another_host.encode()))());
  EXPECT_THAT(beside_first({.host = "b"}), refused_with("rank 1 would train on the CPU"));
  EXPECT_THAT(beside_first({.problem = "too old"}), refused_with("rank 1: too old"));
  EXPECT_THAT(beside_first({.transport = TransportChoice::kTcp}), refused_with("--transport differs"));
}

TEST(DistinctProblems, EachOnce) {
  using Problems = std::vector<std::string>;
  EXPECT_THAT(distinct_problems(Problems{"x", "x"}), ElementsAre("x"));
  EXPECT_THAT(distinct_problems(Problems{"y", "", "x", "y"}), ElementsAre("ranks 0, 3: y", "rank 2: x"));
}

int share_among(const std::vector<CoreAllowance>& ranks) { return fair_share(ranks.front(), ranks); }

TEST(Cores, AreSharedAmongThoseWhoMayUseThem) {
  const CoreAllowance six{parse_core_list("0-3,8-9")};
  EXPECT_EQ(share_among({six}), 6);
  EXPECT_EQ(share_among({six, six, six}), 2);
  EXPECT_EQ(share_among({six, {parse_core_list("4-7")}}), 6);
  EXPECT_EQ(share_among({six, {parse_core_list("0-3")}}), 4);
  EXPECT_EQ(share_among(std::vector(8, six)), 1);
}

TEST(Cores, AQuotaIsSharedWithinItsGroup) {
  const CoreAllowance limited{parse_core_list("0-63"), {4.5, "/a"}};
  EXPECT_EQ(share_among({limited, limited}), 2);
  EXPECT_EQ(share_among({limited, {limited.cores, {4.5, "/b"}}}), 4);
}

TEST(Cores, PinningIsMentionedOnlyWithCoresToSpare) {
  const std::vector<Allocation> pinned{{.allowance = {{0}}}, {.allowance = {{1}}}};
  EXPECT_EQ(advice_on_pinning(pinned, parse_core_list("0-2")), std::nullopt);
  EXPECT_THAT(*advice_on_pinning(pinned, parse_core_list("0-15")),
              HasSubstr("has 1 core where it could have 8. Give mpirun --bind-to none"));
}

class SystemFiles : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(root); }

  void write(const fs::path& path, const std::string& content) const {
    fs::create_directories((root / path).parent_path());
    std::ofstream{root / path} << content << '\n';
  }

  fs::path root = fs::path{testing::TempDir()} / text("lockstep-launch-", ::getpid());
};

TEST_F(SystemFiles, TheTightestQuotaOfAnyAncestorCounts) {
  write("proc/self/cgroup", "0::/pod/box");
  write("sys/fs/cgroup/pod/box/cpu.max", "max 100000");
  EXPECT_EQ(read_cpu_quota(root).cores, 0);
  write("sys/fs/cgroup/pod/cpu.max", "250000 100000");
  write("sys/fs/cgroup/cpu.max", "800000 100000");
  EXPECT_EQ(read_cpu_quota(root).cores, 2.5);
  EXPECT_EQ(read_cpu_quota(root).group, "/pod");
}

TEST_F(SystemFiles, VersionOneQuotasAreRead) {
  write("proc/self/cgroup", "3:cpuset:/\n2:cpu,cpuacct:/docker/unseen");
  write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000");
  write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1");
  EXPECT_EQ(read_cpu_quota(root).cores, 0);
  write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "300000");
  EXPECT_EQ(read_cpu_quota(root).cores, 3);
}

TEST_F(SystemFiles, ThreadsStayNearTheCardButWithinTheirAffinity) {
  write("sys/bus/pci/devices/0000:3b:00.0/local_cpulist", "4-7,12-15");
  EXPECT_THAT(cores_near_card({2, 4, 12}, "0000:3B:00.0", root), ElementsAre(4, 12));
  EXPECT_THAT(cores_near_card({0, 1}, "0000:3B:00.0", root), ElementsAre(0, 1));
  EXPECT_THAT(cores_near_card({2, 4}, "0000:01:00.0", root), ElementsAre(2, 4));
}

TEST(ShellWords, QuotesWhatAShellWouldRead) {
  EXPECT_EQ(shell_words(std::vector<std::string>{"bin/worker", "--lr=0.1", "it's $x", ""}),
            R"(bin/worker --lr=0.1 'it'\''s $x' '')");
}

std::int64_t open_sockets() {
  return std::ranges::count_if(fs::directory_iterator{"/proc/self/fd"},
                               [](const auto& file) { return file.is_socket(); });
}

TEST(Member, WithoutALauncherItIsAJobOfOneWithNoSockets) {
  const std::int64_t sockets = open_sockets();
  RecordingLog log;
  Launch launch{Environment{}};
  ASSERT_TRUE(launch.agree_to_start(std::nullopt, log));
  Member member{launch, {.threads = 1}, log, std::make_unique<StandInGpus>(0)};
  EXPECT_EQ(member.size(), 1);
  EXPECT_EQ(member.gpu(), std::nullopt);
  EXPECT_EQ(member.connect()->transport(), "none");
  EXPECT_EQ(open_sockets(), sockets);
  EXPECT_EQ(log.lines(), "");
}

TEST(Member, IdleGpusComeWithTheCommandThatUsesThem) {
  RecordingLog log;
  Launch launch{Environment{}};
  EXPECT_EQ(Member(launch, {}, log, std::make_unique<StandInGpus>(4)).gpu(), 0);
  EXPECT_THAT(log.lines(), HasSubstr("uses 1 of 4 visible GPUs. To use all: mpirun -np 4 " + own_command_line()));
}

TEST(Member, SaysWhyItTrainsOnTheCpuBesideABrokenDriver) {
  const auto said_with = [](DeviceChoice device) {
    RecordingLog log;
    Launch launch{Environment{}};
    Settings settings;
    settings.device = device;
    EXPECT_EQ(Member(launch, settings, log, std::make_unique<StandInGpus>(0, 9, "too old")).gpu(), std::nullopt);
    return log.lines();
  };
  EXPECT_THAT(said_with(DeviceChoice::kAuto), HasSubstr("driver failed: too old"));
  EXPECT_THAT(said_with(DeviceChoice::kCpu), testing::Not(HasSubstr("driver")));
}

TEST(Member, RefusesWhatCannotWork) {
  const auto joining = [](const Environment& environment, const Settings& settings, int major) {
    return [=] {
      SilentLog log;
      Launch launch{environment};
      const Member member{launch, settings, log, std::make_unique<StandInGpus>(1, major)};
    };
  };
  EXPECT_THAT(joining({}, {}, 6), refused_with("Stand-in is too old"));
  EXPECT_THAT(joining({}, {.transport = TransportChoice::kMpi}, 9), refused_with("started by one mpirun"));
  EXPECT_THAT(joining(slurm_step(), {}, 9), refused_with("Slurm's srun started 4 ranks"));
  EXPECT_THAT(joining({{"RANK", "0"}, {"WORLD_SIZE", "2"}}, {}, 9), refused_with("torchrun started 2 ranks"));
}

}  // namespace
}  // namespace lockstep
