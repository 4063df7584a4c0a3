#pragma once

#include <memory>

#include "collectives/communicator.h"
#include "collectives/transport/transport.h"

namespace lockstep {

// Runs our own algorithms among all ranks of a byte transport.
std::unique_ptr<Communicator> make_communicator(std::unique_ptr<Transport> transport, Patience limits);

}  // namespace lockstep
