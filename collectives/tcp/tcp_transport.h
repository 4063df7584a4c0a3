#pragma once

#include "collectives/connect.h"
#include "collectives/topology.h"
#include "collectives/transport/transport.h"

namespace lockstep {

// Has no thread of its own: bytes move while the caller is inside one of its calls. A collective.
std::unique_ptr<Transport> make_tcp_transport(Bootstrap& bootstrap, const Topology& topology,
                                              const ConnectOptions& options, Log& log);

}  // namespace lockstep
