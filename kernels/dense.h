// Element-wise kernels and order-independent reductions. Each gives the same bits on every CPU and GPU.
#pragma once

#include <array>

#include "kernels/types.h"

namespace lockstep {

// Exact mode's number format: a float times 2^exponent, rounded to the nearest integer (ties to even).
struct FixedPoint {
  int exponent = 0;
  int magnitude_bits = 0;  // A result of 2^magnitude_bits or more overflows. At most 62.
};

// Bits that a conversion sets in its `faults` word. The element at fault counts as zero.
enum FixedPointFault : std::uint8_t { kFixedPointOverflow = 1, kFixedPointNotFinite = 2 };

inline constexpr std::size_t kNarrowBlock = 256;  // The elements that share a range.

// Integers that are narrow, and yet hold the sum of several contributions.
struct NarrowFormat {
  int bits = 8;  // Or 16.
  int contributions = 1;

  [[nodiscard]] constexpr int most() const { return ((1 << (bits - 1)) - 1) / contributions; }  // Stands for the range.
};

// Consecutive blocks of such integers. A word is the sum of its integers, each shifted to its place, so adding words
// adds the integers.
struct NarrowBlocks {
  NarrowFormat format;
  std::uint64_t* words = nullptr;
  std::uint16_t* overflows = nullptr;  // By block. Not zero if a contribution was left out of it.
  const float* ranges = nullptr;       // By block: the largest magnitude that a contribution may have.
};

// A sum of squares that does not depend on the order of its parts: each part is rounded to a float, whose significand
// is added to the bin of its exponent. All zero bytes is the empty sum.
struct SquareSum {
  std::array<std::uint64_t, 256> bins{};

  [[nodiscard]] double value() const;  // Not finite if any part was not.
};

class DenseKernels {
 public:
  virtual ~DenseKernels() = default;

  virtual void add(void* into, const void* from, std::size_t count, DType type) = 0;

  virtual void to_bfloat16(Bfloat16* to, const float* from, std::size_t count) = 0;  // To nearest, ties to even.
  virtual void from_bfloat16(float* to, const Bfloat16* from, std::size_t count) = 0;
  virtual void add_bfloat16(float* into, const Bfloat16* from, std::size_t count) = 0;

  virtual void add_fixed_point(std::int64_t* into, const float* from, std::size_t count, FixedPoint format,
                               std::uint32_t* faults) = 0;
  virtual void from_fixed_point(float* to, const std::int64_t* from, std::size_t count, int exponent) = 0;

  // Rounds `from` times `factor` stochastically, and adds it. Block b draws from `seed` + b.
  virtual void add_narrow(const NarrowBlocks& into, const float* from, std::size_t count, float factor,
                          std::uint64_t seed) = 0;
  // A block that overflowed is already in `to`. Also writes each block's range for the next step.
  virtual void from_narrow(float* to, float* next_ranges, const NarrowBlocks& from, std::size_t blocks) = 0;
  // Block i goes from its place in `from` to its place in `to`, which is i if there is no list. `bytes` are of one
  // block, and a multiple of 8.
  virtual void copy_blocks(void* to, const std::int64_t* to_places, const void* from, const std::int64_t* from_places,
                           std::size_t blocks, std::size_t bytes) = 0;

  virtual void add_squares(SquareSum* sum, const float* values, std::size_t count) = 0;
  virtual void add_row_squares(SquareSum* sum, const Rows& rows, std::int64_t width) = 0;  // In any row order.

  // Adds a hash of the bytes and their positions to `*sum`. `data` is aligned to 4 bytes, or shorter than that.
  virtual void add_checksum(std::uint64_t* sum, const void* data, std::size_t bytes) = 0;
};

}  // namespace lockstep
