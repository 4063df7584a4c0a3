// The CPU kernels that are compiled for each instruction set. These return the best that this CPU runs.
#pragma once

#include <memory>

#include "kernels/dense.h"
#include "kernels/update.h"

namespace lockstep {

std::unique_ptr<DenseKernels> make_cpu_dense_kernels();
std::unique_ptr<UpdateKernels> make_cpu_update_kernels();

}  // namespace lockstep
