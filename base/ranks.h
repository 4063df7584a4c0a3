#pragma once

#include <span>
#include <string>

#include "base/text.h"

namespace lockstep {

// Formats ascending ranks as "rank 3" or "ranks 0-2, 5".
inline std::string name_ranks(std::span<const int> ranks) {
  std::string named = ranks.size() == 1 ? "rank " : "ranks ";
  for (std::size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    named += text(first == 0 ? "" : ", ", ranks[first]);
    if (last > first) named += text('-', ranks[last]);
  }
  return named;
}

}  // namespace lockstep
