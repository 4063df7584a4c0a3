// A schedule of rounds in which the ranks of a group pair up.
#pragma once

#include <bit>
#include <vector>

namespace lockstep {

// In the round with `mask`, each rank pairs with `rank ^ mask`, if that rank exists. Up to 32 ranks, this covers all
// pairs. In a larger group it covers each block of 16, the ring's neighbours and the partners of recursive doubling.
inline std::vector<int> pairing_masks(int size) {
  std::vector<int> masks;
  for (unsigned mask = 1; mask < std::bit_ceil(static_cast<unsigned>(size)); ++mask) {
    if (size <= 32 || mask < 16 || std::has_single_bit(mask) || std::has_single_bit(mask + 1)) {
      masks.push_back(static_cast<int>(mask));
    }
  }
  return masks;
}

}  // namespace lockstep
