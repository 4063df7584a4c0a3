#pragma once

#include <cstdint>

namespace lockstep {

// How a table's rows travel. It changes the bytes sent, never which rows come out.
enum class SparseScheme : std::uint8_t { kAuto, kAllGather, kHashedOwners, kDense };

}  // namespace lockstep
