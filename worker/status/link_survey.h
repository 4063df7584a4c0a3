#pragma once

#include <vector>

#include "collectives/link.h"

namespace lockstep::status {

// The bytes a second from each rank to the next. No rank sends and receives at once, so a slow link shows at its own
// place alone. A collective of about a fifth of a second, given the speed of the slowest link in `known`.
std::vector<double> survey_links(Communicator& communicator, Link known);

}  // namespace lockstep::status
