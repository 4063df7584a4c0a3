#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <span>
#include <vector>

#include "collectives/shm/segment.h"

namespace lockstep::shm {

// The result of one allocate() by a host's ranks, as this rank maps it.
struct SharedBuffer {
  std::uint64_t id = 0;  // From 1, and the same on all ranks.
  std::size_t bytes = 0;
  std::vector<Segment> copies;  // By local rank.
  std::atomic<bool> released{false};
};

// The mappings of a buffer stay until all ranks have released it, as a peer may still send from its own copy.
using SharedBuffers = std::list<std::shared_ptr<SharedBuffer>>;

// Where some bytes lie within a rank's copy of a shared buffer. `buffer` is null if they are private memory.
struct SharedRange {
  const SharedBuffer* buffer = nullptr;
  std::size_t offset = 0;
};

inline SharedRange locate(const SharedBuffers& buffers, int local_rank, std::span<const std::byte> bytes) {
  for (const auto& buffer : buffers) {
    const std::size_t offset = reinterpret_cast<std::uintptr_t>(bytes.data()) -
                               reinterpret_cast<std::uintptr_t>(buffer->copies[local_rank].data());
    if (offset < buffer->bytes && bytes.size() <= buffer->bytes - offset) return {buffer.get(), offset};
  }
  return {};
}

}  // namespace lockstep::shm
