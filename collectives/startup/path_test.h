// The start-up test: real transfers and all-reduces, with their values checked. Peers connect on first use, so only
// real traffic shows that a communicator works.
#pragma once

#include <functional>

#include "collectives/communicator.h"
#include "collectives/startup/fault.h"

namespace lockstep {

// A collective. Returns this rank's first fault. `deadline` is the communicator's timeout, which tells a stall from an
// error. Before each call, `announce` gets the fault to report if that call never returns.
Fault test_paths(Communicator& communicator, Seconds deadline, const std::function<void(const Fault&)>& announce = {});

}  // namespace lockstep
