#include "worker/status/rank_metrics.h"

#include <cmath>

namespace lockstep::status {
namespace {

// Digits below a microsecond would only make the report longer.
Figures by_name(const PhaseSeconds& seconds, double units_in_a_second) {
  Figures figures;
  for (std::size_t phase = 0; phase < kPhaseNames.size(); ++phase) {
    figures[kPhaseNames[phase]] = std::round(seconds.by_phase[phase] * 1e6) / (1e6 / units_in_a_second);
  }
  return figures;
}

ShardUse shard_use(const RankFigures& figures) {
  return {.shards = static_cast<int>(figures.shards),
          .rows = static_cast<std::int64_t>(figures.shard_rows),
          .bytes = static_cast<std::uint64_t>(figures.shard_bytes),
          .hottest = figures.hottest_load > 0 ? std::optional{static_cast<int>(figures.hottest_shard)} : std::nullopt,
          .hottest_load = figures.hottest_load};
}

}  // namespace

std::vector<RankRecord> rank_records(const GroupStats& group) {
  std::vector<RankRecord> records;
  for (int rank = 0; rank < std::ssize(group.latest().ranks); ++rank) {
    const RankFigures& figures = group.latest().ranks[rank];
    records.push_back({.rank = rank,
                       .host = group.job().hosts[rank],
                       .samples = static_cast<std::int64_t>(figures.samples),
                       .bytes_sent = static_cast<std::uint64_t>(figures.bytes_sent),
                       .peak_memory_bytes = static_cast<std::uint64_t>(figures.peak_memory_bytes),
                       .seconds = by_name(figures.seconds, 1),
                       .wall_seconds = figures.wall_seconds});
    if (figures.shards >= 0) records.back().held = shard_use(figures);
    if (group.window().steps == 0 || !group.window().ranks[rank].utilisation) continue;
    records.back().gpu = {.utilisation = *group.window().ranks[rank].utilisation,
                          .memory_used_bytes = static_cast<std::uint64_t>(figures.card_used_bytes),
                          .memory_total_bytes = static_cast<std::uint64_t>(figures.card_bytes)};
  }
  return records;
}

void fill_report(Report& report, const GroupStats& group) {
  const Window& window = group.window();
  report.verdict = group.verdict();
  report.tables = group.job().tables;
  report.ranks.clear();
  for (RankRecord& rank : rank_records(group)) {
    Figures step_ms = window.steps > 0 ? by_name(window.ranks[rank.rank].seconds, 1e3) : Figures{};
    step_ms.erase("evaluation");
    report.ranks.push_back({.rank = rank.rank,
                            .host = std::move(rank.host),
                            .samples = rank.samples,
                            .bytes_sent = rank.bytes_sent,
                            .peak_memory_bytes = rank.peak_memory_bytes,
                            .seconds = std::move(rank.seconds),
                            .step_ms = std::move(step_ms),
                            .gpu = rank.gpu,
                            .held = rank.held});
  }
  if (window.steps == 0) return;
  const double samples = window.mean(&RankStep::samples) * static_cast<double>(window.ranks.size());
  report.step_ms = window.step_seconds() * 1e3;
  report.samples_per_second = samples / window.step_seconds();
}

}  // namespace lockstep::status
