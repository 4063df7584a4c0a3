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

  virtual void add_squares(SquareSum* sum, const float* values, std::size_t count) = 0;
  virtual void add_row_squares(SquareSum* sum, const Rows& rows, std::int64_t width) = 0;  // In any row order.

  // Adds a hash of the bytes and their positions to `*sum`. `data` is aligned to 4 bytes, or shorter than that.
  virtual void add_checksum(std::uint64_t* sum, const void* data, std::size_t bytes) = 0;
};

}  // namespace lockstep
