#pragma once

#include "collectives/connect.h"
#include "collectives/topology.h"
#include "collectives/transport/transport.h"

namespace lockstep {

// A collective. The transport has no thread of its own: bytes move only while the caller is inside one of its calls.
std::unique_ptr<Transport> make_tcp_transport(Bootstrap& bootstrap, const Topology& topology,
                                              const ConnectOptions& options, Log& log);

}  // namespace lockstep
