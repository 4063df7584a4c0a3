#pragma once

#include "kernels/device.h"

namespace lockstep {

// Runs each kernel on a little data, on `device` and on the CPU. Throws a std::runtime_error that names the first whose
// bits differ. It synchronizes the device, so call it before any collective is queued there.
void check_against_cpu(Device& device);

}  // namespace lockstep
