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
  // With small pages, each access to a random row also misses the TLB. The kernel may ignore this advice.
  if (large) madvise(data, bytes, MADV_HUGEPAGE);
  return Buffer{data, bytes, [](std::byte* owned) { std::free(owned); }};
}

// The hardware's prefetcher stops at each page. Inlining is forced, as a compiler may drop a call that only prefetches.
template <class T>
[[gnu::always_inline]] inline void prefetch_row(const T* row, std::size_t width) {
  for (std::size_t at = 0; at < width; at += 64 / sizeof(T)) __builtin_prefetch(row + at);
}

}  // namespace lockstep
