#pragma once

#include <cstddef>

namespace lockstep {

// Copies with non-temporal stores, which avoids reading the target first. memcpy does so only above a size that may be
// hundreds of megabytes, which a state of many tensors never reaches. `to` is aligned to a cache line.
void streaming_copy(std::byte* to, const std::byte* from, std::size_t bytes);

}  // namespace lockstep
