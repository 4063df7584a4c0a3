#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <new>

#include "kernels/types.h"

namespace lockstep {

inline Buffer allocate_on_cpu(std::size_t bytes) {
  constexpr std::size_t kHugePage = std::size_t{2} << 20;
  void* data = nullptr;
  if (bytes < 2 * kHugePage) {
    if (posix_memalign(&data, 64, std::max<std::size_t>(bytes, 1)) != 0) throw std::bad_alloc{};
    return Buffer{data, bytes, [](std::byte* owned) { std::free(owned); }};
  }
  // A large buffer is mapped apart from the heap, where it would leave a hole when it is freed.
  const std::size_t mapped = bytes + kHugePage;
  void* const start = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped < bytes || start == MAP_FAILED) throw std::bad_alloc{};
  data = static_cast<std::byte*>(start) + (-reinterpret_cast<std::uintptr_t>(start) % kHugePage);
  // With small pages, each access to a random row also misses the TLB. The kernel may ignore this advice.
  madvise(data, bytes, MADV_HUGEPAGE);
  return Buffer{data, bytes, [start, mapped](std::byte* /*aligned*/) { munmap(start, mapped); }};
}

// How far ahead to prefetch rows: enough to hide the memory's latency, and little enough to stay in the L1 cache.
inline std::size_t rows_ahead(std::size_t row_bytes) {
  return std::clamp<std::size_t>(6144 / std::max<std::size_t>(row_bytes, 1), 2, 32);
}

// The hardware's prefetcher stops at each page. Inlining is forced, as a compiler may drop a call that only prefetches.
template <class T>
[[gnu::always_inline]] inline void prefetch_row(const T* row, std::size_t width) {
  for (std::size_t at = 0; at < width; at += 64 / sizeof(T)) __builtin_prefetch(row + at);
}

}  // namespace lockstep
