#pragma once

#include <memory>

#include "collectives/communicator.h"
#include "collectives/mpi/runtime.h"

namespace lockstep {

// Runs our own algorithms over MPI's point-to-point calls, among all ranks of the job. A collective.
std::unique_ptr<Communicator> connect_mpi(MpiRuntime& runtime, Patience limits);

}  // namespace lockstep
