// The doctor's checks on made-up hosts, with a sysfs of plain files.
#include <gmock/gmock.h>

#include "base/text.h"
#include "cli/doctor/host.h"
#include "cli/doctor/pairs.h"
#include "tests/support/messages.h"
#include "tests/support/scratch.h"

namespace lockstep::doctor {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::IsEmpty;

// A bridge's configuration, in which ACS is the second extended capability.
std::string bridge_with_acs_control(char control) {
  std::string config(4096, '\0');
  config.replace(0x100, 4, std::string{"\x01\x00\x01\x14", 4});
  config.replace(0x140, 8, std::string{'\x0d', 0, 1, 0, '\x1f', 0, control, 0});
  return config;
}

class Doctor : public testing::Test {
 protected:
  Doctor() {
    files.write("sys/devices/system/cpu/online", "0-7\n");
    files.write(std::string{kBridge} + "config", bridge_with_acs_control(0));
    fs::create_directories(files.path("sys/bus/pci/devices"));
  }

  void add_card(const std::string& sysfs_id, const std::string& cuda_id) {
    files.write(kBridge + sysfs_id + "/vendor", "0x10de\n");
    files.write(kBridge + sysfs_id + "/class", "0x030200\n");
    fs::create_directory_symlink(files.path(kBridge + sysfs_id), files.path("sys/bus/pci/devices/" + sysfs_id));
    host.cards.push_back({{"Stand-in", "GPU-" + cuda_id, cuda_id, 9, 0}});
  }

  void add_two_cards() {
    add_card("0000:3b:00.0", "0000:3B:00.0");
    add_card("0000:3c:00.0", "0000:3C:00.0");
  }

  // The warnings and problems, a line each.
  std::string warnings() const {
    std::string lines;
    for (const Finding& finding : examine(host, 2)) {
      EXPECT_EQ(finding.fix.empty(), finding.level == Level::kFine) << finding.what;
      if (finding.level != Level::kFine) lines += text(finding.topic, ": ", finding.what, ' ', finding.fix, '\n');
    }
    return lines;
  }

  static constexpr const char* kBridge = "sys/devices/pci0000:3a/0000:3a:02.0/";
  ScratchFolder files;
  Host host{.root = files.path(),
            .name = "node-a",
            .built_with_cuda = true,
            .cores = {0, 1, 2, 5},
            .free_in_dev_shm = 8ULL << 30};
};

TEST_F(Doctor, AHealthyHostHasNoWarning) {
  EXPECT_EQ(warnings(), "");
  add_two_cards();
  files.write(std::string{kBridge} + "0000:3b:00.0/iommu_group/type", "identity\n");
  EXPECT_EQ(warnings(), "");
  EXPECT_THAT(examine(host, 2), testing::Contains(testing::Field(&Finding::what, "May use 4 cores (0-2,5) of 8.")));
}

TEST_F(Doctor, FindsAcsInABridgeAboveACard) {
  add_two_cards();
  files.write(std::string{kBridge} + "config", bridge_with_acs_control(0x1d));
  EXPECT_TRUE(mentions(warnings(), {"ACS: It is on in the bridges 0000:3a:02.0", "setpci"}));
  files.write(std::string{kBridge} + "config", std::string(64, '\0'));  // What a user other than root is shown.
  EXPECT_TRUE(mentions(warnings(), {"ACS: This user cannot read", "lspci"}));
  std::string endless(4096, '\0');
  files.write(std::string{kBridge} + "config", endless.replace(0x100, 4, std::string{"\x01\x00\x01\x10", 4}));
  EXPECT_EQ(warnings(), "");
}

TEST_F(Doctor, FindsAnIommuAndMissingPeerAccess) {
  add_two_cards();
  files.write(std::string{kBridge} + "0000:3c:00.0/iommu_group/type", "DMA-FQ\n");
  host.cards[0].without_peer_access = {1};
  EXPECT_TRUE(mentions(warnings(), {"IOMMU: It translates for GPU 1,", "iommu=pt", "none from GPU 0 to 1."}));
}

TEST_F(Doctor, FindsCardsThatCudaDoesNotSee) {
  add_two_cards();
  host.cards.clear();
  host.cuda_error = "no NVIDIA driver is loaded";
  EXPECT_TRUE(mentions(warnings(), {"2 NVIDIA cards, but none is visible (no NVIDIA driver is loaded)", "--gpus all"}));
}

TEST_F(Doctor, DockersUsualDevShmIsTooSmallOnlyForGpus) {
  host.free_in_dev_shm = 64 << 20;
  EXPECT_EQ(warnings(), "");
  add_two_cards();
  EXPECT_TRUE(mentions(warnings(), {"64 MiB free, and NCCL needs up to 1 GiB", "--shm-size", "medium: Memory"}));
}

TEST_F(Doctor, FindsWhatHoldsARankBack) {
  add_two_cards();
  host.cores = {3};
  host.most_open_files = 100;
  host.environment["NCCL_COMM_BLOCKING"] = "1";
  host.interfaces = {{"eth0", {"192.0.2.1"}}, {"docker0", {"172.17.0.1"}}};
  files.write("sys/class/net/eth0/device/vendor", "0x8086\n");
  files.write("sys/class/net/eth0/speed", "100\n");
  EXPECT_TRUE(mentions(
      warnings(), {"--bind-to none", "ulimit -n 512", "NCCL_COMM_BLOCKING", "100 Mbit/s", "NCCL_SOCKET_IFNAME==eth0"}));
}

TEST(Findings, AreMergedAndDifferingVersionsAreAProblem) {
  const Finding shared{"system", "Linux \"6\""};
  const Findings merged = merge(std::vector{encode({{"versions", "1"}, shared}), encode({{"versions", "2"}, shared}),
                                            encode({{"versions", "1"}, shared})});
  ASSERT_EQ(merged.size(), 3);
  EXPECT_THAT(merged[0].ranks, ElementsAre(0, 2));
  EXPECT_THAT(merged[1].ranks, ElementsAre(1));
  EXPECT_EQ(merged[1].level, Level::kProblem);
  EXPECT_EQ(std::tie(merged[2].what, merged[2].level), std::tie(shared.what, shared.level));
  EXPECT_THAT(merged[2].ranks, IsEmpty());
}

TEST(Findings, AMessageIsSplitIntoWhatAndFix) {
  const Finding finding = from_message("t", Level::kWarning, "It failed (no route. Twice). Mend it. Now.");
  EXPECT_EQ(finding.what, "It failed (no route. Twice).");
  EXPECT_EQ(finding.fix, "Mend it. Now.");
}

TEST(Pairs, WithinAndAcrossHostsAreComparedSeparately) {
  const std::vector<std::string> hosts{"a", "a", "b", "b"};
  std::vector<Pair> pairs{{0, 1, {0, 2e10}}, {0, 2, {0, 1e9}}, {0, 3, {0, 1e9}},
                          {1, 2, {0, 1e9}},  {1, 3, {0, 9e8}}, {2, 3, {0, 2e10}}};
  EXPECT_THAT(examine_pairs(pairs, hosts), IsEmpty());
  pairs[2].link.bytes_per_second = 1e7;
  const Findings findings = examine_pairs(pairs, hosts);
  ASSERT_EQ(findings.size(), 1);
  EXPECT_TRUE(mentions(findings[0].what, {"Rank 0 (a) and rank 3 (b) exchange 0.010 GB/s"}));
}

}  // namespace
}  // namespace lockstep::doctor
