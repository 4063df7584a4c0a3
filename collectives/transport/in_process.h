#pragma once

#include <memory>
#include <vector>

#include "collectives/communicator.h"
#include "collectives/transport/transport.h"

namespace lockstep {

// A transport for each rank of a group whose ranks are threads. It buffers nothing, so an algorithm that relies on
// buffering deadlocks here first. A rank whose transport is destroyed counts as lost.
std::vector<std::unique_ptr<Transport>> make_in_process_transports(int size, Patience limits);

}  // namespace lockstep
