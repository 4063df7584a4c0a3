#pragma once

#include <memory>

#include "collectives/communicator.h"
#include "collectives/topology.h"
#include "collectives/transport/transport.h"

namespace lockstep {

// Sums within each host first, so that a host's link carries the data once, however many ranks it holds. `within_host`
// connects the ranks of this host, numbered by local rank; `network` connects all ranks.
std::unique_ptr<Communicator> make_two_level_communicator(std::unique_ptr<Communicator> within_host,
                                                          std::unique_ptr<Transport> network, const Topology& topology,
                                                          Patience limits);

}  // namespace lockstep
