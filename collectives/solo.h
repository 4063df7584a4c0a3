#pragma once

#include <memory>

#include "collectives/communicator.h"

namespace lockstep {

// A group of one, on any device.
std::unique_ptr<Communicator> make_solo_communicator(std::unique_ptr<Device> device);

}  // namespace lockstep
