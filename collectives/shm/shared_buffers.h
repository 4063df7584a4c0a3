#pragma once

#include <atomic>
#include <list>
#include <span>
#include <vector>

#include "collectives/shm/segment.h"

namespace lockstep::shm {

// One allocate() of a host's ranks, as this rank maps it.
struct SharedBuffer {
  std::uint64_t id = 0;  // From 1, and the same on all ranks.
  std::size_t bytes = 0;
  std::vector<Segment> copies;  // By place.
  std::atomic<bool> released{false};
};

// The mappings of a buffer stay until all ranks have released it, as a peer may still send from its own copy.
using SharedBuffers = std::list<SharedBuffer>;

// Where some bytes lie in the copy of `place`. The buffer is null if they lie in none.
struct SharedRange {
  const SharedBuffer* buffer = nullptr;
  std::size_t offset = 0;
};

inline SharedRange locate(const SharedBuffers& buffers, int place, std::span<const std::byte> bytes) {
  for (const SharedBuffer& buffer : buffers) {
    const std::size_t offset =
        reinterpret_cast<std::uintptr_t>(bytes.data()) - reinterpret_cast<std::uintptr_t>(buffer.copies[place].data());
    if (offset < buffer.bytes && bytes.size() <= buffer.bytes - offset) return {&buffer, offset};
  }
  return {};
}

}  // namespace lockstep::shm
