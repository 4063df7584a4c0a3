#pragma once

#include <algorithm>
#include <cstddef>

namespace lockstep {

// A contiguous range of elements.
struct Extent {
  std::size_t first = 0;
  std::size_t count = 0;

  // The part that starts `offset` elements in, at most `limit` long. Empty past the end.
  [[nodiscard]] constexpr Extent window(std::size_t offset, std::size_t limit) const {
    const std::size_t skipped = std::min(offset, count);
    return {first + skipped, std::min(limit, count - skipped)};
  }

  // One of `parts` nearly equal parts. Cuts fall on whole cache lines, so that no two owners write to the same one.
  [[nodiscard]] constexpr Extent part(std::size_t index, std::size_t parts) const {
    constexpr std::size_t kGrain = 32;
    const std::size_t grains = (count + kGrain - 1) / kGrain;
    const std::size_t each = grains / parts;
    const std::size_t longer = grains % parts;
    return window((index * each + std::min(index, longer)) * kGrain, (each + (index < longer ? 1 : 0)) * kGrain);
  }
};

}  // namespace lockstep
