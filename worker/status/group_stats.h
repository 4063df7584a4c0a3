#pragma once

#include <deque>

#include "worker/status/table_stats.h"
#include "worker/status/verdict.h"

namespace lockstep::status {

// The recent snapshots of one group, and the verdict on them. Every rank keeps an identical copy.
class GroupStats {
 public:
  GroupStats(Communicator& communicator, HostValues& host, JobInfo job, TableStats tables);

  // Returns whether a snapshot is due: after the group's first step, and then about once a second.
  bool count_step(double agreed_seconds, std::span<const SparseTraffic> traffic);
  void count_evaluation() { ++job_.evaluations; }

  enum class Range : std::uint8_t { kRecentSteps, kAllSteps };
  void take_snapshot(std::int64_t step, const RankFigures& mine, Range range);  // Collective. Updates the verdict.

  [[nodiscard]] const JobInfo& job() const { return job_; }
  [[nodiscard]] const Snapshot& latest() const { return latest_; }
  [[nodiscard]] const Window& window() const { return window_; }  // Empty until the first step has ended.
  [[nodiscard]] const std::optional<Verdict>& verdict() const { return verdict_; }

 private:
  Communicator& communicator_;
  HostValues& host_;
  JobInfo job_;
  TableStats tables_;
  double seconds_since_snapshot_ = 0;
  std::optional<Snapshot> first_;
  std::optional<Snapshot> warm_;  // Taken after the first step, to leave warm-up out.
  std::deque<Snapshot> recent_;
  Snapshot latest_;
  Window window_;
  std::optional<Verdict> verdict_;
};

}  // namespace lockstep::status
