// The CPU kernels for a build without Highway, where they serve only as the GPU's reference.
#include <algorithm>
#include <span>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/memory.h"
#include "kernels/cpu/sum.h"
#include "kernels/scalar.h"

namespace lockstep {
namespace scalar {

template <class T>
using Lanes = OneLane<T>;

#include "kernels/cpu/dense-inl.h"
#include "kernels/cpu/update-inl.h"

}  // namespace scalar

std::unique_ptr<DenseKernels> make_cpu_dense_kernels() { return std::make_unique<scalar::Dense>(); }
std::unique_ptr<UpdateKernels> make_cpu_update_kernels() { return std::make_unique<scalar::Updates>(); }

void cpu_sum(std::span<void* const> targets, std::span<const void* const> sources, std::size_t count, DType type) {
  scalar::sum_arrays(targets, sources, count, type);
}

void cpu_sum_rows(void* sums, const void* from, std::span<const std::uint32_t> places, std::size_t first_new,
                  TableShape table) {
  scalar::sum_rows(sums, from, places, first_new, table);
}

}  // namespace lockstep
