// Sums in host memory, for the collectives. Any thread may call them.
#pragma once

#include <array>
#include <span>

#include "kernels/types.h"

namespace lockstep {

// In one pass, adds the sources in order and stores the result to every target. There is at least one source. A target
// may be one of the sources, but may not overlap one in any other way.
void cpu_sum(std::span<void* const> targets, std::span<const void* const> sources, std::size_t count, DType type);

inline void cpu_add(void* into, const void* from, std::size_t count, DType type) {
  cpu_sum(std::array{into}, std::array<const void*, 2>{into, from}, count, type);
}

// Adds row i of `from` to row places[i] of `sums`. Rows of `sums` from `first_new` on hold nothing yet, and are first
// named in their order.
void cpu_sum_rows(void* sums, const void* from, std::span<const std::uint32_t> places, std::size_t first_new,
                  TableShape table);

}  // namespace lockstep
