#pragma once

#include <functional>
#include <memory>
#include <string>

#include "collectives/bootstrap.h"
#include "collectives/communicator.h"

namespace lockstep {

// A communicator whose collectives are NCCL's, queued on `device`'s stream. All ranks call this together, each with a
// card of its own. Throws GroupError.
std::unique_ptr<Communicator> connect_nccl(Bootstrap& bootstrap, std::unique_ptr<Device> device, Patience patience);

// An abort lets the stream run on with unfinished results. `before_abort` gets the reason first, on any thread.
std::unique_ptr<Communicator> connect_nccl(Bootstrap& bootstrap, std::unique_ptr<Device> device, Patience patience,
                                           std::function<void(const std::string&)> before_abort);

}  // namespace lockstep
