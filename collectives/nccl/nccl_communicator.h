#pragma once

#include <memory>

#include "collectives/bootstrap.h"
#include "collectives/communicator.h"

namespace lockstep {

// A communicator whose collectives are NCCL's, queued on `device`'s stream. All ranks call this together, each with a
// card of its own. Throws GroupError.
std::unique_ptr<Communicator> connect_nccl(Bootstrap& bootstrap, std::unique_ptr<Device> device, Patience patience);

}  // namespace lockstep
