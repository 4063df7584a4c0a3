#include <algorithm>
#include <bit>
#include <fstream>

#include "base/text.h"
#include "cli/doctor/host.h"
#include "cli/doctor/pci.h"
#include "worker/connect/library_settings.h"
#include "worker/hardware/dev_shm.h"

namespace lockstep::doctor {
namespace {

using enum Level;

Finding dev_shm(const Host& host) {
  const bool for_nccl = !host.cards.empty();
  // Outside mpirun, assume the smallest MPI job, which has two ranks.
  const std::uint64_t for_mpi = std::max(dev_shm_for_mpi(host.environment), 2 * kDevShmForAnMpiRank);
  const auto shortage = dev_shm_shortage(host.free_in_dev_shm, for_nccl ? std::max(kDevShmForNccl, for_mpi) : for_mpi,
                                         for_nccl ? "NCCL" : "Open MPI");
  if (shortage) return {"/dev/shm", *shortage, kWarning, std::string{kDevShmFix}};
  // Rounded down, so that the ranks of a host report the same although they measure at different moments.
  const std::uint64_t grain = std::bit_floor(host.free_in_dev_shm) / 16;
  return {"/dev/shm", text(byte_size(host.free_in_dev_shm / grain * grain), " or more are free.")};
}

std::string spelled(const CoreSet& cores) {
  std::vector<std::string> runs;
  for (auto first = cores.begin(), last = first; first != cores.end(); first = ++last) {
    while (cores.contains(*last + 1)) ++last;
    runs.push_back(first == last ? text(*first) : text(*first, '-', *last));
  }
  return joined(runs, ",");
}

Finding binding(const Host& host) {
  const CoreSet online = parse_core_list(first_word_of(host.root / "sys/devices/system/cpu/online"));
  const double quota = read_cpu_quota(host.root).cores;
  Finding finding{"CPU binding", text("May use ", counted(std::ssize(host.cores), "core"), " (", spelled(host.cores),
                                      ") of ", std::max(online.size(), host.cores.size()),
                                      quota > 0 ? text(", under a quota of ", quota) : "", ".")};
  if (quota > 0 && quota < 1) {
    finding.level = kWarning;
    finding.fix = "Raise the container's CPU limit to a core or more for each worker.";
  } else if (!host.cards.empty() && host.cores.size() == 1 && online.size() > 1) {
    finding.level = kWarning;
    finding.fix =
        "One core cannot both load input and drive a GPU. Give mpirun --bind-to none, or srun --cpus-per-task.";
  }
  return finding;
}

bool name_means_loopback(const Host& host) {
  std::ifstream hosts{host.root / "etc/hosts"};
  for (std::string line; std::getline(hosts, line);) {
    std::istringstream words{line.substr(0, line.find('#'))};
    std::string address;
    words >> address;
    for (std::string name; words >> name;) {
      if (name == host.name) return address.starts_with("127.") || address == "::1";
    }
  }
  return false;
}

void examine_network(const Host& host, Findings& findings) {
  if (host.interfaces.empty())
    findings.push_back({"interfaces", "There is only loopback, which serves a job on one host."});
  std::vector<std::string> wired;
  for (const auto& [name, addresses] : host.interfaces) {
    const std::filesystem::path folder = host.root / "sys/class/net" / name;
    std::error_code unknown;
    const bool hardware = exists(folder / "device", unknown) || exists(folder / "bonding", unknown);
    int megabits = 0;
    std::ifstream{folder / "speed"} >> megabits;
    const std::string mtu = first_word_of(folder / "mtu");
    Finding finding{"interfaces", text(name, " has ", joined(addresses), hardware ? "" : "; virtual",
                                       hardware && megabits > 0 ? text("; ", megabits, " Mbit/s") : "",
                                       mtu.empty() ? "" : "; MTU " + mtu, ".")};
    if (hardware && megabits > 0 && megabits < 1000) {
      finding.level = kWarning;
      finding.fix = "That is slow for gradients. Check the cable and the switch's port, or use --wire int16.";
    }
    findings.push_back(finding);
    if (hardware) wired.push_back(name);
  }
  if (!host.cards.empty() && !wired.empty() && wired.size() < host.interfaces.size() &&
      !host.environment.contains("NCCL_SOCKET_IFNAME")) {
    findings.push_back({"interfaces", "Across hosts, NCCL may choose a virtual interface that leads nowhere.", kWarning,
                        text("Set NCCL_SOCKET_IFNAME==", wired.front(), ".")});
  }
  if (!host.interfaces.empty() && name_means_loopback(host)) {
    findings.push_back({"interfaces", text("The name ", host.name,
                                           " means loopback here. Workers do not mind, but a coordinator "
                                           "that is to serve other hosts must listen on 0.0.0.0, not on that name.")});
  }
}

}  // namespace

Findings examine(const Host& host, int ranks_in_job) {
  Findings findings{{"versions", host.versions + "."}, {"system", host.system + "."}, host.mpi};
  std::ranges::move(examine_gpus(host), std::back_inserter(findings));
  findings.insert(findings.end(), {dev_shm(host), binding(host)});
  // A connection to each peer, one to the coordinator from each, and the rank's own files.
  if (const std::uint64_t needed = 2 * static_cast<std::uint64_t>(ranks_in_job) + 256; host.most_open_files < needed) {
    findings.push_back({"limits", text("A process may open only ", host.most_open_files, " files and sockets."),
                        kWarning,
                        text("Have the hard limit raised, so that `ulimit -n ", std::bit_ceil(needed), "` works.")});
  }
  examine_network(host, findings);
  return findings;
}

}  // namespace lockstep::doctor
