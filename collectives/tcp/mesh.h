// Makes the TCP connections between ranks, each when it is first needed. The higher rank of a pair dials.
#pragma once

#include <memory>

#include "base/file_descriptor.h"
#include "collectives/connect.h"
#include "collectives/topology.h"

namespace lockstep {

struct TcpConnection {
  FileDescriptor socket;  // Non-blocking.
  std::string address;    // The peer's, for messages.
};

class Mesh {
 public:
  // A collective. Listens on loopback alone if that reaches all ranks.
  Mesh(Bootstrap& bootstrap, const Topology& topology, const ConnectOptions& options, Log& log);
  ~Mesh();

  // Returns the connection to `peer` exactly once, and until then one without a socket. Never blocks, and makes
  // progress only while it is called. Throws GroupError if none of the peer's addresses leads to it.
  TcpConnection try_connect(int peer);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace lockstep
