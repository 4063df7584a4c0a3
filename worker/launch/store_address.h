// The address of PyTorch's TCPStore, or of rank 0, that torchrun, srun or a pod's variables give to ranks without MPI.
#pragma once

#include "worker/launch/launcher.h"

namespace lockstep {

struct StoreAddress {
  std::string host;
  std::uint16_t port = 0;
  bool served_by_launcher = false;  // If false, rank 0 serves the store.
  std::string job;                  // Slurm's job and step, which tell this job from another on the same port.
};

// Reads MASTER_ADDR and MASTER_PORT, or Kubeflow Trainer's PET_ forms of them. In a Slurm step they default to its
// first node and a port derived from its id. None if either is unknown. Throws InputError.
std::optional<StoreAddress> find_store_address(const Environment& environment);

}  // namespace lockstep
