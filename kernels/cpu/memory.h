#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <new>

#include "kernels/types.h"

namespace lockstep {

inline Buffer allocate_on_cpu(std::size_t bytes) {
  constexpr std::size_t kHugePage = std::size_t{2} << 20;
  const bool large = bytes >= 2 * kHugePage;
  void* data = nullptr;
  if (posix_memalign(&data, large ? kHugePage : 64, std::max<std::size_t>(bytes, 1)) != 0) throw std::bad_alloc{};
  // With small pages each random row also misses the TLB. This is only advice, which the kernel may refuse.
  if (large) madvise(data, bytes, MADV_HUGEPAGE);
  return Buffer{data, bytes, [](std::byte* owned) { std::free(owned); }};
}

}  // namespace lockstep
