#include "worker/hardware/cores.h"

#include <algorithm>
#include <cctype>
#include <fstream>
#include <iterator>
#include <sstream>

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// The cgroup's quota in cores. Zero if it has none: cgroup v2 then says "max", and v1 says -1.
double quota_in(const fs::path& group) {
  double quota = 0;
  double period = 0;
  if (std::ifstream both{group / "cpu.max"}) {
    both >> quota >> period;
  } else {
    std::ifstream{group / "cpu.cfs_quota_us"} >> quota;
    std::ifstream{group / "cpu.cfs_period_us"} >> period;
  }
  return quota > 0 && period > 0 ? quota / period : 0;
}

}  // namespace

CoreSet parse_core_list(std::string_view list) {
  CoreSet cores;
  std::istringstream in{std::string{list}};
  for (int first = 0; in >> first; in.ignore()) {
    int last = first;
    if (in.peek() == '-') in.ignore() >> last;
    for (int core = std::max(first, 0); core <= std::min(last, kMostCores - 1); ++core) cores.insert(core);
  }
  return cores;
}

CpuQuota read_cpu_quota(const fs::path& root) {
  CpuQuota tightest;
  std::ifstream memberships{root / "proc/self/cgroup"};
  for (std::string id, controllers, path; std::getline(memberships, id, ':') &&
                                          std::getline(memberships, controllers, ':') &&
                                          std::getline(memberships, path);) {
    if (!controllers.empty() && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    const fs::path mount = root / "sys/fs/cgroup" / (controllers.empty() ? "" : "cpu");
    // Any ancestor may set the limit, and a container may see its own group at the top.
    for (fs::path group = fs::path{path}.relative_path();; group = group.parent_path()) {
      const double cores = quota_in(mount / group);
      if (cores > 0 && (tightest.cores == 0 || cores <= tightest.cores)) tightest = {cores, "/" + group.string()};
      if (group.empty()) break;
    }
  }
  return tightest;
}

fs::path pci_device_folder(const fs::path& root, std::string_view pci_bus_id) {
  std::string name{pci_bus_id};  // CUDA spells it in capitals, and sysfs does not.
  for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return root / "sys/bus/pci/devices" / name;
}

CoreSet cores_near_card(const CoreSet& allowed, std::string_view pci_bus_id, const fs::path& root) {
  std::string list;
  std::ifstream{pci_device_folder(root, pci_bus_id) / "local_cpulist"} >> list;
  CoreSet near;
  std::ranges::set_intersection(allowed, parse_core_list(list), std::inserter(near, near.end()));
  return near.empty() ? allowed : near;
}

int fair_share(const CoreAllowance& mine, std::span<const CoreAllowance> on_host) {
  const auto split_among = [&](auto shares_it) {
    return static_cast<double>(std::ranges::count_if(on_host, shares_it));
  };
  double share = 0;
  for (const int core : mine.cores) {
    share += 1 / split_among([&](const CoreAllowance& other) { return other.cores.contains(core); });
  }
  if (mine.quota.cores > 0) {
    const double sharers =
        split_among([&](const CoreAllowance& other) { return other.quota.group == mine.quota.group; });
    share = std::min(share, mine.quota.cores / sharers);
  }
  constexpr double kRounding = 1e-6;  // Six thirds must make two.
  return std::max(1, static_cast<int>(share + kRounding));
}

}  // namespace lockstep
