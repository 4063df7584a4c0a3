#pragma once

#include "collectives/communicator.h"

namespace lockstep {

// Throws std::invalid_argument unless `rank` is one of the group's.
void require_rank(int rank, int size);

// Does the local part of an exchange: checks the ranks, and copies what this rank sends to itself.
void make_own_transfers(Communicator& communicator, std::span<const Send> sends, std::span<const Receive> receives);

}  // namespace lockstep
