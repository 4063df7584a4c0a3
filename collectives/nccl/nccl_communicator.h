#pragma once

#include <functional>
#include <memory>
#include <string>

#include "collectives/bootstrap.h"
#include "collectives/communicator.h"

namespace lockstep {

// A communicator whose collectives are NCCL's, queued on `device`'s stream. All ranks call this together, each with a
// GPU of its own. Throws GroupError. Aborting NCCL lets the stream continue with unfinished results, so `before_abort`,
// if given, is called first with the reason, on any thread.
std::unique_ptr<Communicator> connect_nccl(Bootstrap& bootstrap, std::unique_ptr<Device> device, Patience limits,
                                           std::function<void(const std::string&)> before_abort = {});

}  // namespace lockstep
