#pragma once

#include <memory>
#include <stdexcept>

#include "base/log.h"
#include "collectives/bootstrap.h"
#include "collectives/communicator.h"
#include "collectives/topology.h"

namespace lockstep {

// Thrown on all ranks alike, so that they can fall back together.
class SharedMemoryUnavailable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Connects the ranks of this rank's host, numbered by local rank. All ranks of the bootstrap call this together. The
// log must outlive the result.
std::unique_ptr<Communicator> connect_within_hosts(Bootstrap& bootstrap, const Topology& topology, Patience limits,
                                                   Log& log);

}  // namespace lockstep
