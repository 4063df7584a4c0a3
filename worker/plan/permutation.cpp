#include "worker/plan/permutation.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/random.h"

namespace lockstep {
namespace {

constexpr std::uint64_t kRounds = 6;
constexpr int kMinHalfBits = 3;  // With fewer bits, the shuffle is biased.

}  // namespace

Permutation::Permutation(std::int64_t size, std::uint64_t seed)
    : size_(static_cast<std::uint64_t>(size)),
      seed_(scramble(seed)),
      half_bits_(std::max(kMinHalfBits, (static_cast<int>(std::bit_width(size_)) + 1) / 2)) {}

// A Feistel network shuffles the next power of four; applying it until the value is in range keeps it one to one.
std::int64_t Permutation::operator[](std::int64_t position) const {
  const std::uint64_t mask = (std::uint64_t{1} << half_bits_) - 1;
  auto value = static_cast<std::uint64_t>(position);
  do {
    std::uint64_t left = value >> half_bits_;
    std::uint64_t right = value & mask;
    for (std::uint64_t round = 1; round <= kRounds; ++round) {
      left = std::exchange(right, left ^ (scramble(seed_ + (round * kGoldenGamma) + right) & mask));
    }
    value = (left << half_bits_) | right;
  } while (value >= size_);
  return static_cast<std::int64_t>(value);
}

}  // namespace lockstep
