#include "worker/settings/step_range.h"

#include "base/error.h"
#include "base/text.h"
#include "worker/settings/values.h"

namespace lockstep {

std::optional<StepRange> read_step_range(std::string_view spelled) {
  constexpr std::int64_t kMostSteps = 1000;  // Every worker holds all workers' spans for a moment.
  constexpr Range kSteps{1, 1e12};
  if (spelled.empty()) return std::nullopt;
  const std::size_t colon = spelled.find(':');
  StepRange range;
  try {
    range.first = read_whole_number(spelled.substr(0, colon), kSteps);
    range.last = colon == std::string_view::npos ? range.first : read_whole_number(spelled.substr(colon + 1), kSteps);
  } catch (const InputError&) {
    range = {};
  }
  if (range.first == 0 || range.last < range.first) {
    throw InputError{text("must be FIRST:LAST, in steps from 1, such as 100:110, not ", in_quotes(spelled))};
  }
  if (range.last - range.first >= kMostSteps) {
    throw InputError{text("covers at most ", counted(kMostSteps, "step"), ", not ", in_quotes(spelled))};
  }
  return range;
}

}  // namespace lockstep
