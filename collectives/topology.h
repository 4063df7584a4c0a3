#pragma once

#include <string>
#include <vector>

#include "base/clock.h"
#include "collectives/bootstrap.h"

namespace lockstep {

// Where a group's ranks run.
struct Topology {
  // Sets of ranks that can share memory: those of one user, kernel, network namespace and PID namespace. In rank order.
  std::vector<std::vector<int>> hosts;
  std::vector<std::string> loopbacks;  // By rank. Ranks with equal values reach each other at 127.0.0.1.
  Seconds spin{0};  // How long a wait may spin. Zero if this machine has more ranks than cores for them.

  [[nodiscard]] const std::vector<int>& ranks_on_host_of(int rank) const;
};

Topology discover_topology(Bootstrap& bootstrap);  // A collective.

}  // namespace lockstep
