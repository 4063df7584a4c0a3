// Rounds in which the ranks of a group meet two by two.
#pragma once

#include <bit>
#include <vector>

namespace lockstep {

// In the round with `mask`, each rank meets `rank ^ mask`, if the group has that one. Up to 32 ranks, all pairs meet.
// In a larger group, so do those within each block of 16, a ring's neighbours and the partners of recursive doubling.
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
