#pragma once

#include <algorithm>
#include <utility>

#include "coordinator/status/findings.h"

namespace lockstep::status {

// Decides when to log a verdict: the first one at once, and a different one after it has held for several snapshots.
// Each change doubles that number, so a job on the edge between two verdicts does not fill its log with them.
class VerdictDebouncer {
 public:
  bool should_log(const Verdict& verdict) {
    const Key key{verdict.bound, verdict.rank};
    repeats_ = key == std::exchange(latest_, key) ? repeats_ + 1 : 1;
    if (logged_ && (key == *logged_ || repeats_ < required_repeats_)) return false;
    if (logged_) required_repeats_ = std::min(2 * required_repeats_, kMaxRequiredRepeats);
    logged_ = key;
    return true;
  }

 private:
  using Key = std::pair<std::string, std::optional<int>>;
  static constexpr int kMaxRequiredRepeats = 120;

  std::optional<Key> logged_;
  Key latest_;
  int repeats_ = 0;
  int required_repeats_ = 3;
};

}  // namespace lockstep::status
