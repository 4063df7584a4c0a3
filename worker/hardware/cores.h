// Which cores a rank may use, and how many of them are its share.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "base/affinity.h"

namespace lockstep {

struct CpuQuota {
  double cores = 0;   // Zero is no limit.
  std::string group;  // The cgroup that sets it, whose processes share it.
};

struct CoreAllowance {
  CoreSet cores;
  CpuQuota quota;
};

CoreSet parse_core_list(std::string_view list);  // "0-3,8". Stops at what it cannot read.

// These three look for /proc and /sys under `root`.
std::filesystem::path pci_device_folder(const std::filesystem::path& root, std::string_view pci_bus_id);
CpuQuota read_cpu_quota(const std::filesystem::path& root = "/");
// The cores of `allowed` on the GPU's NUMA node; all of `allowed` if none is there, or if the node is not known.
CoreSet cores_near_card(const CoreSet& allowed, std::string_view pci_bus_id, const std::filesystem::path& root = "/");

// Each core, and the quota, is split evenly among the ranks that may use it. `on_host` includes `mine`. At least 1.
int fair_share(const CoreAllowance& mine, std::span<const CoreAllowance> on_host);

}  // namespace lockstep
