// The facts that the doctor collects about a rank's host, and the checks on them.
#pragma once

#include <filesystem>

#include "cli/doctor/finding.h"
#include "worker/hardware/cores.h"
#include "worker/hardware/gpus.h"
#include "worker/launch/launcher.h"

namespace lockstep::doctor {

struct Card {
  GpuInfo info;
  std::string unsupported;               // Why this build cannot use it, if so.
  std::vector<int> without_peer_access;  // The GPUs whose memory it cannot access.
};

struct Interface {
  std::string name;
  std::vector<std::string> addresses;
};

struct Host {
  std::filesystem::path root = "/";  // /proc, /sys and /etc are read under it.
  std::string name;
  Environment environment;
  std::string versions;  // The versions that must be the same on all ranks.
  std::string system;
  Finding mpi;

  bool built_with_cuda = false;
  std::string cuda_error;  // Why no GPU is visible.
  std::vector<Card> cards;

  CoreSet cores;  // Those that the rank may use.
  std::uint64_t free_in_dev_shm = 0;
  std::uint64_t most_locked_bytes = UINT64_MAX;
  std::uint64_t most_open_files = UINT64_MAX;
  std::vector<Interface> interfaces;  // Those that are up and are not loopback.
};

Host inspect_this_host();

Findings examine_gpus(const Host& host);
Findings examine(const Host& host, int ranks_in_job);  // Includes examine_gpus().

}  // namespace lockstep::doctor
