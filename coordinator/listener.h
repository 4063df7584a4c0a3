#pragma once

#include "coordinator/address.h"
#include "coordinator/tls.h"

namespace grpc {
class ServerBuilder;
}

namespace lockstep {

inline constexpr int kLongestMessageBytes = 4 << 20;  // From a worker. A longer one ends its call.

// Adds the coordinator's port, with limits on what a caller can hold. `port` is set when the server starts.
void listen_guardedly(grpc::ServerBuilder& builder, const Address& address, const Tls& tls, int* port);

}  // namespace lockstep
