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
  explicit HostMemory(std::uint64_t limit);  // Zero is no limit.
  HostMemory(const HostMemory&) = delete;
  HostMemory& operator=(const HostMemory&) = delete;
  ~HostMemory();

  void charge(std::int64_t bytes);  // For memory from elsewhere; negative to give it back.
  [[nodiscard]] MemoryUse use() const;

 private:
  class Ledger;
  Ledger& ledger_;
  c10::Allocator* replaced_;
};

}  // namespace lockstep
