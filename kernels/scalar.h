// The kernels' arithmetic on one element, for CUDA threads and for the CPU alike.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "base/random.h"
#include "kernels/dense.h"
#include "kernels/step_scalars.h"
#include "kernels/update.h"

#ifdef __CUDACC__
#define LOCKSTEP_FORMULA __host__ __device__ __forceinline__
#else
#define LOCKSTEP_FORMULA inline __attribute__((always_inline))
#endif

namespace lockstep {

// The operations in which kernels/formulas-inl.h is written, for a SIMD vector of one lane.
template <class T>
struct OneLane {
  using Values = T;
  static constexpr std::size_t kCount = 1;

  static LOCKSTEP_FORMULA T all(T value) { return value; }
  static LOCKSTEP_FORMULA T load(const T* from) { return *from; }
  static LOCKSTEP_FORMULA T load_floats(const float* from) { return *from; }
  static LOCKSTEP_FORMULA void store(T* to, T value) { *to = value; }
  static LOCKSTEP_FORMULA T abs(T value) { return std::fabs(value); }
  static LOCKSTEP_FORMULA T sqrt(T value) { return std::sqrt(value); }
  static LOCKSTEP_FORMULA T round(T value) { return std::rint(value); }
  static LOCKSTEP_FORMULA T zero_if(bool condition, T value) { return condition ? T{0} : value; }
  static LOCKSTEP_FORMULA T zero_unless(bool condition, T value) { return condition ? value : T{0}; }
  static LOCKSTEP_FORMULA bool every(bool condition) { return condition; }
  static LOCKSTEP_FORMULA void add_as_integers(std::int64_t* into, T value) {
    const auto addend = static_cast<std::uint64_t>(static_cast<std::int64_t>(value));
    *into = static_cast<std::int64_t>(static_cast<std::uint64_t>(*into) + addend);
  }
};

// Calls `body` with a zero of the type in which `type` is summed. Integers are unsigned, so that overflow wraps.
template <class Body>
void with_sum_type(DType type, const Body& body) {
  switch (type) {
    case DType::kFloat32:
      return body(float{});
    case DType::kFloat64:
      return body(double{});
    case DType::kInt64:
      return body(std::uint64_t{});
  }
}

namespace scalar {

#include "kernels/formulas-inl.h"

LOCKSTEP_FORMULA std::uint32_t bits_of(float value) {
  std::uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

LOCKSTEP_FORMULA Bfloat16 to_bfloat16(float value) {
  const std::uint32_t bits = bits_of(value);
  const bool not_a_number = (bits & 0x7fffffff) > 0x7f800000;
  return static_cast<Bfloat16>(not_a_number ? 0x7fc0 : (bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
}

LOCKSTEP_FORMULA float from_bfloat16(Bfloat16 half) {
  const std::uint32_t bits = std::uint32_t{half} << 16;
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

LOCKSTEP_FORMULA float from_fixed_point(std::int64_t value, double unit) {
  return static_cast<float>(static_cast<double>(value) * unit);
}

// Zero if the value fits.
LOCKSTEP_FORMULA std::uint32_t fixed_point_fault(float value, const FixedPointScalars& format) {
  std::int64_t unused = 0;
  if (add_fixed_point_at<OneLane<double>>(&unused, &value, format)) return 0;
  return (bits_of(value) & 0x7f800000) == 0x7f800000 ? kFixedPointNotFinite : kFixedPointOverflow;
}

// An array, or a row, is cut into parts of kSquarePart elements. Lane i of kSquareLanes sums the squares of a part's
// elements i, i + kSquareLanes and so on; then the upper half of the lanes is added to the lower until one is left.
// That is how a warp sums, and vectors of any width can follow it.
inline constexpr std::size_t kSquarePart = 1024;
inline constexpr std::size_t kSquareLanes = 32;

struct SquareTerm {
  std::uint32_t bin;
  std::uint32_t significand;
};

LOCKSTEP_FORMULA SquareTerm square_term(float part) {
  const std::uint32_t bits = bits_of(part);
  const std::uint32_t bin = (bits >> 23) & 0xff;
  if (bin == 0xff) return {bin, 1};  // CPUs and GPUs differ in the payload of a NaN.
  return {bin, (bits & 0x7fffff) | (bin == 0 ? 0 : 0x800000)};
}

// A checksum is the wrapping sum of one term for each eight bytes, and one for any that are left.
LOCKSTEP_FORMULA std::uint64_t checksum_term(std::uint64_t word, std::size_t index) {
  return scramble(word + (index + 1) * kGoldenGamma);
}

LOCKSTEP_FORMULA std::uint64_t checksum_of_tail(const void* data, std::size_t bytes) {
  if (bytes % 8 == 0) return 0;
  std::uint64_t word = 1;  // The leading 1 tells a zero byte from a missing one.
  for (std::size_t at = bytes / 8 * 8; at < bytes; ++at) word = word << 8 | static_cast<const std::uint8_t*>(data)[at];
  return checksum_term(word, bytes / 8);
}

}  // namespace scalar
}  // namespace lockstep
