#pragma once

#include "collectives/communicator.h"

namespace lockstep {

// Checks all that a communicator of CPU workers promises while nothing fails. Every rank of the group calls it.
void expect_correct_collectives(Communicator& communicator);

}  // namespace lockstep
