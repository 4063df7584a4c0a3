#pragma once

#include <vector>

#include "collectives/link.h"

namespace lockstep::status {

// Returns the bytes a second from each rank to the next. No rank sends and receives at once, so a slow link does not
// slow its neighbours. Collective; takes about 0.2 s if `known` has the speed of the slowest link.
std::vector<double> measure_link_speeds(Communicator& communicator, Link known);

}  // namespace lockstep::status
