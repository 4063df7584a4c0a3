#pragma once

#include <algorithm>
#include <vector>

namespace lockstep {

// Returns the upper of the two middle values if their number is even, and zero if there are none.
inline double median(std::vector<double> values) {
  if (values.empty()) return 0;
  const auto middle = values.begin() + (std::ssize(values) / 2);
  std::ranges::nth_element(values, middle);
  return *middle;
}

}  // namespace lockstep
