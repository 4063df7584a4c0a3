#pragma once

#include <cmath>
#include <vector>

#include "base/random.h"
#include "kernels/types.h"

namespace lockstep::harness {

// The benchmarks' embedding table, and one rank's lookups in it, where id k has a frequency of about 1/k.
inline constexpr TableShape kTable{1'000'000, 64};
inline constexpr std::size_t kLookups = 65'536;

inline std::vector<std::int64_t> draw_lookups(std::uint64_t seed) {
  Random random{seed};
  std::vector<std::int64_t> ids(kLookups);
  for (std::int64_t& id : ids) {
    const auto popularity = static_cast<std::int64_t>(std::pow(kTable.rows, random.unit()));
    id = popularity * 7919 % kTable.rows;  // Popular rows are not neighbours.
  }
  return ids;
}

}  // namespace lockstep::harness
