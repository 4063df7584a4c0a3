// Each Connector stands for one process, which goes through groups that change.
#include "worker/connect/connector.h"

#include <gmock/gmock.h>

#include <deque>

#include "collectives/host_values.h"
#include "tests/kernels/forwarding_device.h"
#include "tests/support/messages.h"
#include "tests/support/ranks.h"
#include "tests/support/scratch.h"
#include "tests/worker/connect/stand_ins.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

std::int64_t count_in(const std::string& haystack, const std::string& needle) {
  std::int64_t count = 0;
  for (std::size_t at = haystack.find(needle); at != std::string::npos; at = haystack.find(needle, at + 1)) ++count;
  return count;
}

// Descriptors, and mappings of our shared memory.
std::pair<std::int64_t, std::int64_t> resources() {
  return {std::distance(fs::directory_iterator{"/proc/self/fd"}, {}),
          count_in(text(std::ifstream{"/proc/self/maps"}.rdbuf()), "memfd:lockstep")};
}

class ConnectorTest : public testing::Test {
 protected:
  void add_processes(int count, const Environment& environment = {}) {
    for (int process = 0; process < count; ++process) connectors.emplace_back(environment);
  }

  // Connects those processes, as ranks in that order, and returns their transport.
  std::string connect(const std::vector<int>& processes, const Gpus& gpus, int gpu = -1) {
    std::string transport;
    run_bootstrapped(static_cast<int>(processes.size()), [&](Bootstrap& bootstrap) {
      const auto group = connectors[processes[bootstrap.rank()]].connect(
          bootstrap, {.settings = settings, .gpus = gpus, .gpu = gpu, .token = "secret", .log = log});
      std::int64_t members = 1;
      HostValues{*group}.sum({&members, 1});
      EXPECT_EQ(members, bootstrap.size());
      if (bootstrap.rank() == 0) transport = group->transport();
      bootstrap.all_gather("");
    });
    return transport;
  }

  [[nodiscard]] std::int64_t tests_passed() const { return count_in(log.lines(), " passed in "); }

  Settings settings;
  RecordingLog log;
  StandInGpus cards{1};
  std::deque<Connector> connectors;
};

TEST_F(ConnectorTest, OnlyANewcomerCausesAnotherTest) {
  add_processes(5);
  EXPECT_EQ(connect({0, 1, 2, 3}, cards), "shm");
  EXPECT_EQ(connect({3, 1, 2}, cards), "shm");
  EXPECT_EQ(tests_passed(), 1);
  EXPECT_EQ(connect({4, 1, 2, 3}, cards), "shm");
  EXPECT_EQ(tests_passed(), 2);
  EXPECT_EQ(connect({0, 4}, cards), "shm");  // Each has passed, but never with the other.
  EXPECT_EQ(tests_passed(), 3);
  settings.transport = TransportChoice::kTcp;
  EXPECT_EQ(connect({0, 4}, cards), "tcp");
  EXPECT_EQ(tests_passed(), 4);
}

TEST_F(ConnectorTest, TheTestCanBeLeftOut) {
  add_processes(2);
  settings.startup_test = false;
  EXPECT_EQ(connect({0, 1}, cards), "shm");
  EXPECT_EQ(tests_passed(), 0);
}

TEST_F(ConnectorTest, NothingIsLeftOfEarlierGroups) {
  add_processes(32);
  for (const TransportChoice transport : {TransportChoice::kAuto, TransportChoice::kTcp}) {
    settings.transport = transport;
    const auto before = resources();
    for (int newcomer = 2; newcomer < 32; ++newcomer) {
      connect({0, newcomer, 1}, cards);
      connect({1, 0}, cards);
    }
    EXPECT_EQ(resources(), before);
  }
}

TEST_F(ConnectorTest, ARankThatIsLostIsNoReasonToFallBack) {
  class Dying final : public Bootstrap {
   public:
    Dying(Bootstrap& real, int calls) : real_(real), calls_(calls) {}
    [[nodiscard]] int rank() const override { return real_.rank(); }
    [[nodiscard]] int size() const override { return real_.size(); }
    std::string broadcast(const std::string& rank_zeros) override { return all_gather(rank_zeros).front(); }
    std::vector<std::string> all_gather(const std::string& mine) override {
      if (rank() == 1 && calls_-- == 0) throw GroupError{"died"};
      return real_.all_gather(mine);
    }

   private:
    Bootstrap& real_;
    int calls_;
  };
  int deaths = 0;
  for (bool survived = false; !survived;) {  // Rank 1 dies at each of its calls in turn.
    std::atomic<int> connected = 0;
    try {
      run_bootstrapped(3, [&](Bootstrap& real) {
        Dying bootstrap{real, deaths};
        const auto group = Connector{{}}.connect(bootstrap, {.settings = settings, .gpus = cards, .log = log});
        ++connected;
      });
      survived = true;
    } catch (const GroupError&) {
      ++deaths;
      EXPECT_EQ(connected, 0);
    }
  }
  EXPECT_GE(deaths, 5);
  EXPECT_EQ(count_in(log.lines(), "Falling back"), 0);
}

TEST_F(ConnectorTest, ARankOfAnotherReleaseIsRefused) {
  for (const char* foreign : {"", R"("node-a""net""00ff"1 0 64 -1"""")"}) {
    run_bootstrapped(2, [&](Bootstrap& bootstrap) {
      if (bootstrap.rank() == 1) {
        bootstrap.all_gather(foreign);
        return;
      }
      const auto join = [&] {
        return Connector{{}}.connect(bootstrap, {.settings = settings, .gpus = cards, .log = log});
      };
      EXPECT_TRUE(mentions(refusal_of<GroupError>(join), {"Use one release"}));
    });
  }
}

#ifdef FALLBACK_WORKER

TEST_F(ConnectorTest, ProbesAreStartedOnlyForTheFirstGroup) {
  ScratchFolder scratch;
  const std::string program = scratch.write(
      "lockstep", text("#!/bin/sh\necho >> '", scratch.path("starts"), "'\nexec '" FALLBACK_WORKER "' probe\n"));
  fs::permissions(program, fs::perms::owner_exec, fs::perm_options::add);
  // With an interface named, these threads have no variable to set in the process that they share.
  add_processes(4, {{"LOCKSTEP_PROGRAM", program}, {"NCCL_SOCKET_IFNAME", "lo"}});
  const auto before = resources();
  for (const std::vector<int>& group : {std::vector{0, 1, 2}, {2, 0}, {3, 0, 2}}) {
    EXPECT_EQ(connect(group, cards, 0), "nccl");
    EXPECT_EQ(scratch.read("starts"), "\n\n\n");
  }
  EXPECT_EQ(tests_passed(), 2);
  EXPECT_EQ(resources(), before);
}

// The first `count` GPUs that it opens corrupt what they copy, so any transport that is tested with them fails.
class CorruptAtFirst final : public Gpus {
 public:
  explicit CorruptAtFirst(int count) : left_(count) {}

  [[nodiscard]] std::vector<GpuInfo> visible() const override { return {}; }
  void require_supported(const GpuInfo& /*gpu*/) const override {}
  [[nodiscard]] std::unique_ptr<Device> open(int /*gpu*/) const override {
    struct Corrupting final : ForwardingDevice {
      void copy(void* to, const void* from, std::size_t bytes) override { ForwardingDevice::copy(to, from, bytes / 2); }
      Buffer allocate(std::size_t bytes) override {
        Buffer buffer = ForwardingDevice::allocate(bytes);
        zero(buffer.data(), bytes);
        return buffer;
      }
      Buffer allocate_host(std::size_t bytes) override { return allocate(bytes); }
    };
    return left_-- > 0 ? std::make_unique<Corrupting>() : make_cpu_device();
  }

 private:
  mutable std::atomic<int> left_;
};

TEST_F(ConnectorTest, ANewcomerSkipsTheTransportsThatFailedForOthers) {
  add_processes(4, {{"LOCKSTEP_PROGRAM", "/no/such/program"}, {"NCCL_SOCKET_IFNAME", "lo"}});
  EXPECT_EQ(connect({0, 1, 2}, CorruptAtFirst{6}, 0), "staged tcp");
  EXPECT_EQ(connect({3, 1, 2}, cards, 0), "staged tcp");
  EXPECT_EQ(count_in(log.lines(), "Falling back"), 2);
  EXPECT_TRUE(mentions(log.lines(), {"over NCCL, ", "over shared memory staged through the host, "}));
}

#endif

}  // namespace
}  // namespace lockstep
