// Runs the ranks of a group as child processes that are joined by NCCL, with neither MPI nor a coordinator.
#pragma once

#include <functional>
#include <string_view>

#include "collectives/bootstrap.h"
#include "collectives/communicator.h"

namespace lockstep::harness {

// Connects the rank anew, as all ranks must at once.
using Connect = std::function<std::unique_ptr<Communicator>(Patience)>;

// Returns an exit status. The caller has made no CUDA call, since CUDA does not survive fork(). `placement` is one of:
//   cards     a rank on each card, up to eight
//   one-card  two ranks on the first card, skipped if NCCL refuses that
int run_processes(std::string_view placement, const std::function<void(Bootstrap&, const Connect&)>& body);

}  // namespace lockstep::harness
