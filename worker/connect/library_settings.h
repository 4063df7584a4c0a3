// The environment variables by which NCCL and Open MPI are steered. Each reads them once in a process.
#pragma once

#include <cstdint>

#include "worker/launch/launcher.h"

namespace lockstep {

// Each forgoes what the one before it does, and more.
enum class NcclMode : std::uint8_t { kWhole, kWithoutPeerToPeer, kWithoutSharedMemory };

NcclMode nccl_mode_of(const Environment& environment);  // What the user has asked for.

// What to add to `environment`. With `on_loopback`, NCCL listens there alone, unless the user has named interfaces.
Environment nccl_variables(NcclMode mode, bool on_loopback, const Environment& environment);

// What the ranks of one mpirun on this host need of /dev/shm.
std::uint64_t dev_shm_for_mpi(const Environment& environment);

// What to add so that a job on one host opens no port for MPI, and a small /dev/shm does not end in a bus error.
Environment open_mpi_variables(const Environment& environment, bool dev_shm_is_short);

// Unlike setenv, safe while other threads call getenv.
void set_variables(const Environment& variables);

}  // namespace lockstep
