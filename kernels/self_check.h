#pragma once

#include "kernels/device.h"

namespace lockstep {

// Dense kernels get rows * width elements. The defaults fill no vector, warp or block evenly.
struct CheckSize {
  std::size_t rows = 301;
  std::size_t width = 37;
};

// Runs each kernel on a little data, on `device` and on the CPU. Throws a std::runtime_error that names the first whose
// bits differ. It synchronizes the device, so call it before any collective is queued there.
void check_against_cpu(Device& device, CheckSize size = {});

}  // namespace lockstep
