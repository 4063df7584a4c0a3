#pragma once

#include <memory>

#include "kernels/rows.h"

namespace lockstep {

// A merger's rows come out in the order in which their ids first appeared, with a capacity that equals their count.
std::unique_ptr<RowKernels> make_cpu_row_kernels();

}  // namespace lockstep
