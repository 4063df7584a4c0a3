// The address that torchrun, srun or a pod's variables give to ranks that have no channel such as MPI.
#pragma once

#include "worker/launch/launcher.h"

namespace lockstep {

struct StoreAddress {
  std::string host;
  std::uint16_t port = 0;
  bool served_by_launcher = false;  // Otherwise by rank 0.
  std::string job;                  // Tells it from another that came to the same port, where the launcher says.
};

// From MASTER_ADDR and MASTER_PORT. In a Slurm step they default to its first node and a port that follows from its id.
// None if the variables do not tell. Throws InputError.
std::optional<StoreAddress> find_store_address(const Environment& environment);

}  // namespace lockstep
