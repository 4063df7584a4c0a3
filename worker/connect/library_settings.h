// The environment variables that configure NCCL and Open MPI. Each library reads them only once in a process.
#pragma once

#include <cstdint>

#include "worker/launch/launcher.h"

namespace lockstep {

// Each mode disables all that the one before it does, and more.
enum class NcclMode : std::uint8_t { kFull, kWithoutPeerToPeer, kWithoutSharedMemory };

NcclMode nccl_mode_of(const Environment& environment);  // What the user has asked for.

// The variables to add for `mode`. With `on_loopback`, NCCL listens only there, unless the user has named interfaces.
Environment nccl_variables(NcclMode mode, bool on_loopback, const Environment& environment);

// The bytes of /dev/shm that one mpirun's ranks on this host need.
std::uint64_t dev_shm_for_mpi(const Environment& environment);

// The variables to add so that a job on one host opens no port for MPI, and a small /dev/shm causes no bus error.
Environment open_mpi_variables(const Environment& environment, bool dev_shm_is_short);

// Unlike setenv, safe while other threads call getenv.
void set_variables(const Environment& variables);

}  // namespace lockstep
