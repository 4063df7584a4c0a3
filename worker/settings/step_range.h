#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace lockstep {

struct StepRange {
  std::int64_t first = 0;
  std::int64_t last = 0;
};

// "FIRST:LAST", or one step. None if it is empty. Throws as the readers of values.h do.
std::optional<StepRange> read_step_range(std::string_view spelled);

}  // namespace lockstep
