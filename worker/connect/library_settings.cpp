#include "worker/connect/library_settings.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "base/text.h"
#include "worker/hardware/dev_shm.h"

namespace lockstep {

NcclMode nccl_mode_of(const Environment& environment) {
  if (variable_in(environment, "NCCL_P2P_DISABLE") != "1") return NcclMode::kFull;
  const bool no_shared_memory = variable_in(environment, "NCCL_SHM_DISABLE") == "1";
  return no_shared_memory ? NcclMode::kWithoutSharedMemory : NcclMode::kWithoutPeerToPeer;
}

Environment nccl_variables(NcclMode mode, bool on_loopback, const Environment& environment) {
  Environment variables;
  if (mode >= NcclMode::kWithoutPeerToPeer) variables["NCCL_P2P_DISABLE"] = "1";
  if (mode >= NcclMode::kWithoutSharedMemory) variables["NCCL_SHM_DISABLE"] = "1";
  if (on_loopback && !environment.contains("NCCL_SOCKET_IFNAME")) variables["NCCL_SOCKET_IFNAME"] = "=lo";
  return variables;
}

std::uint64_t dev_shm_for_mpi(const Environment& environment) {
  const std::string ranks = variable_in(environment, "OMPI_COMM_WORLD_LOCAL_SIZE");
  return kDevShmForAnMpiRank * std::strtoull(ranks.c_str(), nullptr, 10);
}

Environment open_mpi_variables(const Environment& environment, bool dev_shm_is_short) {
  Environment variables;
  const std::string here = variable_in(environment, "OMPI_COMM_WORLD_LOCAL_SIZE");
  if (!here.empty() && here == variable_in(environment, "OMPI_COMM_WORLD_SIZE")) {
    variables["OMPI_MCA_btl"] = "self,vader";
  }
  if (dev_shm_is_short) {
    std::error_code none;
    // Open MPI 5 calls the vader component "sm".
    for (const char* name : {"OMPI_MCA_btl_vader_backing_directory", "OMPI_MCA_btl_sm_backing_directory"}) {
      variables[name] = std::filesystem::temp_directory_path(none);
    }
  }
  std::erase_if(variables, [&](const auto& entry) { return environment.contains(entry.first); });
  return variables;
}

// setenv may free the list while another thread reads it. This publishes a new list instead, and never frees a list or
// a string.
void set_variables(const Environment& variables) {
  if (variables.empty()) return;
  std::vector<char*> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (!variables.contains(std::string_view{*entry, std::strcspn(*entry, "=")})) entries.push_back(*entry);
  }
  for (const auto& [name, value] : variables) entries.push_back(::strdup(text(name, '=', value).c_str()));
  char** const list = new char*[entries.size() + 1]{};
  std::ranges::copy(entries, list);
  std::atomic_ref{environ}.store(list);
}

}  // namespace lockstep
