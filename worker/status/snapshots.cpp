#include "worker/status/snapshots.h"

#include <algorithm>
#include <bit>

namespace lockstep::status {

Snapshot gather_snapshot(HostValues& host, int rank, int size, std::int64_t step, const RankFigures& mine) {
  using Numbers = std::array<double, sizeof(RankFigures) / sizeof(double)>;
  constexpr std::ptrdiff_t kWidth = std::tuple_size_v<Numbers>;
  std::vector<double> slots(size * kWidth);
  std::ranges::copy(std::bit_cast<Numbers>(mine), slots.begin() + (rank * kWidth));
  host.sum(slots);

  Snapshot snapshot{step};
  for (int other = 0; other < size; ++other) {
    Numbers numbers{};
    std::copy_n(slots.begin() + (other * kWidth), kWidth, numbers.begin());
    snapshot.ranks.push_back(std::bit_cast<RankFigures>(numbers));
  }
  return snapshot;
}

Window::Window(const Snapshot& from, const Snapshot& to) : steps(to.step - from.step) {
  const auto per_step = [&](double before, double after) {
    return std::max(0.0, after - before) / static_cast<double>(steps);
  };
  for (std::size_t rank = 0; rank < to.ranks.size(); ++rank) {
    const RankFigures& before = from.ranks[rank];
    const RankFigures& after = to.ranks[rank];
    RankStep step{.samples = per_step(before.samples, after.samples),
                  .bytes_sent = per_step(before.bytes_sent, after.bytes_sent),
                  .loading = per_step(before.loading_seconds, after.loading_seconds) / after.loader_threads,
                  .speed = per_step(before.speeds, after.speeds),
                  .latest = after};
    std::ranges::transform(before.seconds.by_phase, after.seconds.by_phase, step.seconds.by_phase.begin(), per_step);
    step.seconds[Phase::kEvaluation] = 0;
    if (const double wall = after.wall_seconds - before.wall_seconds; after.card_bytes > 0 && wall > 0) {
      step.utilisation = (after.card_busy_seconds - before.card_busy_seconds) / wall;
    }
    ranks.push_back(step);
  }
  evaluation_seconds = to.ranks[0].seconds[Phase::kEvaluation] - from.ranks[0].seconds[Phase::kEvaluation];
}

double Window::step_seconds() const {
  return std::max(1e-9, mean([](const RankStep& rank) { return rank.seconds.total(); }));
}

double Window::share(Phase phase) const {
  return mean([&](const RankStep& rank) { return rank.seconds[phase]; }) / step_seconds();
}

}  // namespace lockstep::status
