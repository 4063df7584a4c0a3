// How much room an integer wire leaves for each contribution: a rank's sum, or under --exact a micro-batch's gradient,
// which is the same on whichever rank.
#pragma once

#include <algorithm>

#include "kernels/dense.h"
#include "worker/settings/settings.h"

namespace lockstep {

inline constexpr int kLeastWireLevels = 7;  // With fewer on each side of zero, rounding's noise drowns the gradient.

inline NarrowFormat narrow_format_of(WireFormat wire, const Settings& settings, int ranks) {
  const std::int64_t micro_batches = ((settings.batch - 1) / std::max<std::int64_t>(settings.micro_batch, 1)) + 1;
  return {wire == WireFormat::kInt8 ? 8 : 16, settings.exact ? static_cast<int>(micro_batches) : ranks};
}

inline bool wire_has_room(WireFormat wire, const Settings& settings, int ranks) {
  return !is_integer(wire) || narrow_format_of(wire, settings, ranks).most() >= kLeastWireLevels;
}

}  // namespace lockstep
