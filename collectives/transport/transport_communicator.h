#pragma once

#include <memory>

#include "collectives/communicator.h"
#include "collectives/transport/transport.h"

namespace lockstep {

// Our own algorithms among all ranks of a byte transport.
std::unique_ptr<Communicator> make_communicator(std::unique_ptr<Transport> transport, Patience patience);

}  // namespace lockstep
