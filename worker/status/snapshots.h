// A look is every rank's running totals at one step. Two looks make a window, on which a verdict is passed.
#pragma once

#include <optional>
#include <vector>

#include "collectives/host_values.h"
#include "worker/trainer/phases.h"

namespace lockstep::status {

// Nothing but doubles, so that one sum gathers all ranks'.
struct RankFigures {
  PhaseSeconds seconds;
  double wall_seconds = 0;
  double samples = 0;
  double bytes_sent = 0;
  double peak_memory_bytes = 0;
  double speed = 1;  // By which work is shared.
  double cores = 1;
  double threads = 1;
  double loader_threads = 1;
  double loading_seconds = 0;
  double card_busy_seconds = 0;
  double card_used_bytes = 0;
  double card_bytes = 0;  // Zero where NVML says nothing.
};

struct Snapshot {
  std::int64_t step = 0;
  std::vector<RankFigures> ranks;
};

// Collective.
Snapshot take_look(HostValues& host, int rank, int size, std::int64_t step, const RankFigures& mine);

// One rank's mean step.
struct RankStep {
  PhaseSeconds seconds;  // Without evaluation.
  double samples = 0;
  double bytes_sent = 0;
  double loading = 0;  // Seconds of the loader's work, waited for or not.
  std::optional<double> utilisation;
  RankFigures latest;

  [[nodiscard]] double compute() const { return seconds[Phase::kForward] + seconds[Phase::kBackward]; }
  [[nodiscard]] double busy() const {
    return seconds.total() - seconds[Phase::kCommunication] - seconds[Phase::kWaiting];
  }
};

struct Window {
  Window() = default;
  Window(const Snapshot& from, const Snapshot& to);  // Of one group, and at least a step apart.

  std::int64_t steps = 0;
  double evaluation_seconds = 0;  // In all.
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
