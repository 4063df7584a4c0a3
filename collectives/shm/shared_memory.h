#pragma once

#include <memory>
#include <stdexcept>

#include "base/log.h"
#include "collectives/bootstrap.h"
#include "collectives/communicator.h"
#include "collectives/topology.h"

namespace lockstep {

// Thrown on all ranks alike, which can therefore fall back together.
class SharedMemoryUnavailable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A communicator among the ranks of this rank's host, which it numbers from zero. All ranks of the bootstrap call this
// together. The log outlives the result.
std::unique_ptr<Communicator> connect_within_hosts(Bootstrap& bootstrap, const Topology& topology, Patience patience,
                                                   Log& log);

}  // namespace lockstep
