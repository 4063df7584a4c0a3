// A snapshot holds every rank's running totals at one step. A window is the difference between two snapshots.
#pragma once

#include <optional>
#include <vector>

#include "collectives/host_values.h"
#include "worker/trainer/phases.h"

namespace lockstep::status {

// Holds only doubles, so that one all-reduce gathers it from all ranks. A new per-rank metric is a field here, which
// monitor.cpp sets, Window averages over steps, and rank_metrics.cpp reports.
struct RankFigures {
  PhaseSeconds seconds;
  double wall_seconds = 0;
  double samples = 0;
  double bytes_sent = 0;
  double peak_memory_bytes = 0;
  double speeds = 0;  // The sum, over its steps, of the speed that the balancer has measured.
  double cores = 1;
  double threads = 1;
  double loader_threads = 1;
  double loading_seconds = 0;
  double card_busy_seconds = 0;
  double card_used_bytes = 0;
  double card_bytes = 0;  // Zero if NVML is not available.
  double shards = -1;     // Negative if the run has none.
  double shard_rows = 0;
  double shard_bytes = 0;
  double hottest_shard = 0;
  double hottest_load = 0;
};

struct Snapshot {
  std::int64_t step = 0;
  std::vector<RankFigures> ranks;
};

// Collective.
Snapshot gather_snapshot(HostValues& host, int rank, int size, std::int64_t step, const RankFigures& mine);

// One rank's mean step.
struct RankStep {
  PhaseSeconds seconds;  // Without evaluation.
  double samples = 0;
  double bytes_sent = 0;
  double loading = 0;  // Seconds of each loader thread's work, waited for or not.
  double speed = 1;    // The usual speed is 1.
  std::optional<double> utilisation;
  RankFigures latest;

  [[nodiscard]] double compute() const { return seconds[Phase::kForward] + seconds[Phase::kBackward]; }
  [[nodiscard]] double busy() const {
    return seconds.total() - seconds[Phase::kCommunication] - seconds[Phase::kWaiting];
  }
};

struct Window {
  Window() = default;
  Window(const Snapshot& from, const Snapshot& to);  // Both are of one group, and at least a step apart.

  std::int64_t steps = 0;
  double evaluation_seconds = 0;  // The total, not a mean.
  std::vector<RankStep> ranks;

  template <class Figure>
  [[nodiscard]] double mean(const Figure& figure) const {
    double sum = 0;
    for (const RankStep& rank : ranks) sum += std::invoke(figure, rank);
    return sum / static_cast<double>(ranks.size());
  }
  [[nodiscard]] double step_seconds() const;
  [[nodiscard]] double share(Phase phase) const;
};

}  // namespace lockstep::status
