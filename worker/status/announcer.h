#pragma once

#include <algorithm>
#include <utility>

#include "coordinator/status/findings.h"

namespace lockstep::status {

// Says when a verdict is news: the first at once, and another when it has held for a while. Each change doubles that
// while, so a job on the edge between two verdicts does not fill its log with them.
class Announcer {
 public:
  bool is_news(const Verdict& verdict) {
    const Gist gist{verdict.bound, verdict.rank};
    held_ = gist == std::exchange(latest_, gist) ? held_ + 1 : 1;
    if (announced_ && (gist == *announced_ || held_ < looks_to_hold_)) return false;
    if (announced_) looks_to_hold_ = std::min(2 * looks_to_hold_, kMostLooksToHold);
    announced_ = gist;
    return true;
  }

 private:
  using Gist = std::pair<std::string, std::optional<int>>;
  static constexpr int kMostLooksToHold = 120;

  std::optional<Gist> announced_;
  Gist latest_;
  int held_ = 0;
  int looks_to_hold_ = 3;
};

}  // namespace lockstep::status
