// Random numbers that are the same on every platform, which <random>'s distributions are not.
#pragma once

#include <cstdint>

namespace lockstep {

// SplitMix64's finaliser: each input bit affects each output bit. It is constexpr so that CUDA code can call it.
constexpr std::uint64_t scramble(std::uint64_t value) {
  value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
  value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
  return value ^ (value >> 31);
}

inline constexpr std::uint64_t kGoldenGamma = 0x9e3779b97f4a7c15;

// An independent seed for each tuple of labels, such as (purpose, step, sample).
template <class... Labels>
constexpr std::uint64_t derive_seed(std::uint64_t seed, Labels... labels) {
  ((seed = scramble(scramble(seed + kGoldenGamma) ^ static_cast<std::uint64_t>(labels))), ...);
  return seed;
}

class Random {
 public:
  explicit constexpr Random(std::uint64_t seed) : state_(seed) {}

  constexpr std::uint64_t next() { return scramble(state_ += kGoldenGamma); }
  constexpr double unit() { return static_cast<double>(next() >> 11) * 0x1p-53; }  // In [0, 1).
  constexpr std::int64_t below(std::int64_t bound) {
    return static_cast<std::int64_t>(next() % static_cast<std::uint64_t>(bound));
  }

 private:
  std::uint64_t state_;
};

}  // namespace lockstep
