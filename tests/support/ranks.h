// Runs the ranks of a group as threads of the test. When one throws, the others are aborted, and its error is thrown
// again with its rank in front: an InputError or a GroupError as such, anything else as std::runtime_error.
#pragma once

#include <functional>

#include "collectives/bootstrap.h"
#include "collectives/communicator.h"

namespace lockstep {

// Over the in-process transport.
void run_ranks(int size, const std::function<void(Communicator&)>& body);

// For tests that connect by themselves.
void run_bootstrapped(int size, const std::function<void(Bootstrap&)>& body);

}  // namespace lockstep
