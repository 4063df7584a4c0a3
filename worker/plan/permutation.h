#pragma once

#include <cstdint>

namespace lockstep {

// A seeded shuffle of [0, size) that takes no memory, so any rank finds any position of any epoch at once.
class Permutation {
 public:
  Permutation(std::int64_t size, std::uint64_t seed);

  std::int64_t operator[](std::int64_t position) const;

 private:
  std::uint64_t size_;
  std::uint64_t seed_;
  int half_bits_;
};

}  // namespace lockstep
