#pragma once

#include <cstddef>

namespace lockstep {

// Copies past the cache, which spares reading the target first. memcpy does so only above a size that may be hundreds
// of megabytes, so it misses a large state that comes in many tensors. `to` lies on a cache line's edge.
void streaming_copy(std::byte* to, const std::byte* from, std::size_t bytes);

}  // namespace lockstep
