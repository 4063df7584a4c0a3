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
  static LOCKSTEP_FORMULA T pick(bool first, T one, T other) { return first ? one : other; }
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

template <class Body>
void with_narrow_type(NarrowFormat format, const Body& body) {
  format.bits == 8 ? body(std::int8_t{}) : body(std::int16_t{});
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

// Magnitudes order as their bits do, and a NaN comes above them all.
LOCKSTEP_FORMULA std::int32_t magnitude_of(float value) {
  return static_cast<std::int32_t>(bits_of(value) & 0x7fffffff);
}

LOCKSTEP_FORMULA float from_magnitude(std::int32_t bits) {
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

// What takes a block's values to integers with 16 bits of fraction. It is a little short, so that none exceeds most().
LOCKSTEP_FORMULA float narrow_scale(float range, NarrowFormat format) {
  return range > 0 ? static_cast<float>(format.most()) * (0x1p16F - 0x1p-4F) / range : 0;
}

LOCKSTEP_FORMULA float narrow_unit(float range, NarrowFormat format) {
  return range > 0 ? 0x1p16F / narrow_scale(range, format) : 0;
}

// Rounds up with the probability of the fraction. `draw` is the block's key plus the element's place.
LOCKSTEP_FORMULA std::int32_t round_stochastically(float scaled, std::uint32_t draw) {
  draw = (draw ^ (draw >> 16)) * 0x85ebca6b;
  draw = (draw ^ (draw >> 13)) * 0xc2b2ae35;
  return (static_cast<std::int32_t>(scaled) + static_cast<std::int32_t>(draw >> 16)) >> 16;
}

// These two go between a word of signed integers side by side, and the sum of those integers in their places.
template <class Narrow>
inline constexpr std::uint64_t kSignBits = sizeof(Narrow) == 1 ? 0x8080808080808080 : 0x8000800080008000;
template <class Narrow>
LOCKSTEP_FORMULA std::uint64_t as_addend(std::uint64_t side_by_side) {
  return (side_by_side ^ kSignBits<Narrow>)-kSignBits<Narrow>;
}
template <class Narrow>
LOCKSTEP_FORMULA std::uint64_t side_by_side(std::uint64_t sum) {
  return (sum + kSignBits<Narrow>)^kSignBits<Narrow>;
}

// Contributions are taken to be noise, whose total grows with the root of their number. One spike must not coarsen many
// steps, so a range rises only so fast. It falls slowly, since an overflow costs bytes. Blocks also
// travel whole for other reasons, so that never widens a range that is well above the total.
LOCKSTEP_FORMULA float next_narrow_range(float range, float peak_of_total, bool overflowed, NarrowFormat format) {
  const float wanted = 2 * peak_of_total / std::sqrt(static_cast<float>(format.contributions));
  const bool widens = overflowed && range < 1.5F * peak_of_total;
  const float least = range * (widens ? 1.5F : 4 * wanted < range ? 0.85F : 0.97F);
  const float next = range > 0 ? std::fmin(std::fmax(wanted, least), 4 * range) : wanted;
  return next >= 1e-25F && next <= 1e25F ? next : 0;  // Beyond these, the scale or the unit would not be finite.
}

LOCKSTEP_FORMULA std::size_t place_of(const std::int64_t* places, std::size_t at) {
  return places != nullptr ? static_cast<std::size_t>(places[at]) : at;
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
