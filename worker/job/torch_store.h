#pragma once

#include <memory>

#include "base/clock.h"
#include "collectives/bootstrap.h"
#include "worker/launch/store_address.h"

namespace lockstep {

// Meets the other ranks at PyTorch's key-value store: torchrun's own, or else one that rank 0 serves. Throws
// GroupError.
std::unique_ptr<Bootstrap> open_torch_store(const StoreAddress& address, const Launcher& launcher, Seconds timeout);

}  // namespace lockstep
