// The CPU's kernels. The dense and update kernels use the best instruction set that this CPU has.
#pragma once

#include <memory>

#include "kernels/dense.h"
#include "kernels/memory_meter.h"
#include "kernels/rows.h"
#include "kernels/update.h"

namespace lockstep {

std::unique_ptr<DenseKernels> make_cpu_dense_kernels();
std::unique_ptr<UpdateKernels> make_cpu_update_kernels();
// A merger's rows come out in the order in which their ids first appeared, with a capacity that equals their count.
std::unique_ptr<RowKernels> make_cpu_row_kernels(const MemoryMeter& meter);

}  // namespace lockstep
