#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <new>
#include <utility>

namespace lockstep {

// Host memory that grows without being copied, and whose pages cost nothing until they are written. So a table never
// needs room for its rows twice.
class GrowingArray {
 public:
  GrowingArray() = default;
  GrowingArray(GrowingArray&& from) noexcept
      : data_(std::exchange(from.data_, nullptr)), capacity_(std::exchange(from.capacity_, 0)) {}
  GrowingArray& operator=(GrowingArray&& from) noexcept {
    std::swap(data_, from.data_);
    std::swap(capacity_, from.capacity_);
    return *this;
  }
  ~GrowingArray() {
    if (data_ != nullptr) munmap(data_, capacity_);
  }

  template <class T>
  [[nodiscard]] T* as() const {
    return static_cast<T*>(data_);
  }

  // The contents stay, but may move. New bytes are zero. Throws std::bad_alloc.
  void reserve(std::size_t bytes) {
    if (bytes <= capacity_) return;
    const std::size_t capacity = std::max(kGrain, (bytes + (bytes / 2)) & -std::bit_floor((bytes / 4) + 1));
    void* const data = data_ == nullptr ? mmap(nullptr, capacity, PROT_READ | PROT_WRITE,
                                               MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)
                                        : mremap(data_, capacity_, capacity, MREMAP_MAYMOVE);
    if (data == MAP_FAILED) throw std::bad_alloc{};
    data_ = data;
    capacity_ = capacity;
    // With small pages, each access to a random row also misses the TLB.
    if (capacity >= kWorthHugePages) madvise(data, capacity, MADV_HUGEPAGE);
  }

  void release_after(std::size_t bytes) {
    const std::size_t kept = (bytes + kGrain - 1) / kGrain * kGrain;
    if (kept < capacity_) madvise(as<std::byte>() + kept, capacity_ - kept, MADV_DONTNEED);
  }

 private:
  static constexpr std::size_t kGrain = 64 << 10;  // A multiple of every page size.
  static constexpr std::size_t kWorthHugePages = 8 << 20;

  void* data_ = nullptr;
  std::size_t capacity_ = 0;
};

}  // namespace lockstep
