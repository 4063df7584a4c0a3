#pragma once

#include <memory>

#include "collectives/communicator.h"

namespace lockstep {

// Connects GPUs without NCCL: their data is copied to pinned memory, sent by `host`, and copied back. A call returns
// once the last copy back is queued.
std::unique_ptr<Communicator> stage_through_host(std::unique_ptr<Communicator> host, std::unique_ptr<Device> device,
                                                 Patience limits);

}  // namespace lockstep
