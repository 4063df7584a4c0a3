// How a data set says that one sample cannot be used, when that shows only as it is loaded.
#pragma once

#include <cstdint>
#include <string>

#include "base/error.h"

namespace lockstep {

// Thrown by Dataset::load() for the first bad sample that it meets. The trainer names it with Dataset::describe(),
// goes on without it, and counts it once. Whether a sample is bad must depend neither on its seed nor on the other
// samples. For a fault of the machine, such as a failing disk, throw an ordinary exception.
class BadSample : public InputError {
 public:
  // `index` is Sample::index. `fault` follows the sample's name and a colon: "the file is cut short".
  BadSample(std::int64_t index, const std::string& fault) : InputError(fault), index_(index) {}

  [[nodiscard]] std::int64_t index() const { return index_; }

 private:
  std::int64_t index_;
};

// The rule of --max-bad-share. One bad sample passes however small the set is, unless none at all may be bad.
constexpr bool too_many_are_bad(std::int64_t bad, std::int64_t all, double max_share) {
  return static_cast<double>(bad) > max_share * static_cast<double>(all) && (bad > 1 || bad == all || max_share == 0);
}

}  // namespace lockstep
