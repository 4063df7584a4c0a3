#pragma once

#include <deque>

#include "worker/status/table_tally.h"
#include "worker/status/verdict.h"

namespace lockstep::status {

// The looks at one group, and the verdict on them. Every rank keeps one, and they all agree.
class GroupWatch {
 public:
  GroupWatch(Communicator& communicator, HostValues& host, Circumstances job, TableTally tables);

  // Whether a look is due: after the group's first step, and then about once a second.
  bool count_step(double agreed_seconds, std::span<const SparseTraffic> traffic);
  void count_evaluation() { ++job_.evaluations; }

  enum class Over : std::uint8_t { kRecentSteps, kAllSteps };
  void look(std::int64_t step, const RankFigures& mine, Over over);  // Collective.

  [[nodiscard]] const Circumstances& job() const { return job_; }
  [[nodiscard]] const Snapshot& latest() const { return latest_; }
  [[nodiscard]] const Window& window() const { return window_; }  // Without ranks until there has been a step.
  [[nodiscard]] const std::optional<Verdict>& verdict() const { return verdict_; }

 private:
  Communicator& communicator_;
  HostValues& host_;
  Circumstances job_;
  TableTally tables_;
  double seconds_since_look_ = 0;
  std::optional<Snapshot> first_;
  std::optional<Snapshot> warm_;  // After the first step, which pays for warming up.
  std::deque<Snapshot> recent_;
  Snapshot latest_;
  Window window_;
  std::optional<Verdict> verdict_;
};

}  // namespace lockstep::status
