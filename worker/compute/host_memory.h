#pragma once

#include <cstdint>

namespace c10 {
struct Allocator;
}

namespace lockstep {

struct MemoryUse {
  std::int64_t now = 0;
  std::int64_t peak = 0;
};

// While it lives, LibTorch's CPU tensors are counted and held to a limit, and freed memory stays with the process, so a
// steady step takes no page faults. LibTorch has one allocator a process, so there is one of these at a time.
class HostMemory {
 public:
  explicit HostMemory(std::uint64_t limit);  // Zero means no limit.
  HostMemory(const HostMemory&) = delete;
  HostMemory& operator=(const HostMemory&) = delete;
  ~HostMemory();

  void charge(std::int64_t bytes);  // Counts memory from other allocators. A negative size releases it.
  void expect_release(bool soon);  // While it is true, a tensor that does not fit waits for another thread to clear it.
  [[nodiscard]] MemoryUse use() const;

 private:
  class CountingAllocator;
  CountingAllocator& allocator_;
  c10::Allocator* replaced_;
};

}  // namespace lockstep
