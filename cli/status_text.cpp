#include "cli/status_text.h"

#include <algorithm>
#include <array>
#include <ctime>
#include <iomanip>
#include <span>

#include "base/text.h"

namespace lockstep {
namespace {

using status::RankReport;

constexpr std::array kPhases{"input", "forward", "backward", "communication", "waiting", "update", "saving", "other"};
constexpr std::size_t kMostRanksShown = 16;
constexpr std::size_t kMostEvents = 5;

double in_phase(const RankReport& rank, const char* phase) {
  const auto found = rank.step_ms.find(phase);
  return found == rank.step_ms.end() ? 0 : found->second;
}

std::string time_of_day(double time) {
  const auto whole = static_cast<std::time_t>(time);
  std::tm local{};
  ::localtime_r(&whole, &local);
  return text(std::put_time(&local, "%H:%M:%S"));
}

std::vector<std::string> heading(const status::Report& report) {
  if (report.workers == 0) return {text(report.state, ": no worker has reported yet. ", report.reason)};
  std::vector lines{text(report.model, " in ", in_quotes(report.out), ": ", report.state, ", step ", report.step,
                         report.last_step > 0 ? text(" of ", report.last_step) : "",
                         report.reason.empty() ? "" : " (" + report.reason + ")")};
  if (!report.ended() && report.age_seconds > std::max(10.0, 3 * report.step_ms / 1e3)) {
    lines.push_back(text("No report for ", decimal(report.age_seconds, 0), " s: the job is ",
                         report.state == "evaluating" ? "still evaluating" : "in a long step", ", stuck or gone."));
  }
  lines.push_back(text(counted(report.workers, "worker"), " on ", report.device,
                       report.workers > 1 ? " over " + report.transport : "", "  ",
                       decimal(report.samples_per_second, 0), " samples/s  ", decimal(report.step_ms, 1), " ms a step",
                       report.loss ? "  loss " + decimal(*report.loss, 4) : ""));
  if (report.evaluations.empty()) return lines;
  lines.push_back(text("evaluation at step ", report.evaluations.back().step, ":"));
  for (const auto& [name, value] : report.evaluations.back().metrics)
    lines.back() += text("  ", name, " ", decimal(value, 4));
  return lines;
}

std::string describe(const status::ShardUse& held) {
  return text(
      "  holds ", counted(held.shards, "shard"), ", ", counted(held.rows, "row"), ", ", byte_size(held.bytes),
      held.hottest ? text("; shard ", *held.hottest, " is hottest, at ", decimal(held.hottest_load, 1), "x") : "");
}

// With many ranks, shows those that wait least, as the others are waiting for them.
std::vector<std::string> rank_table(std::vector<RankReport> ranks) {
  const std::size_t all = ranks.size();
  if (all > kMostRanksShown) {
    std::ranges::stable_sort(ranks, {}, [](const RankReport& rank) { return in_phase(rank, "waiting"); });
    ranks.resize(kMostRanksShown);
    std::ranges::sort(ranks, {}, &RankReport::rank);
  }
  const bool cards = std::ranges::any_of(ranks, [](const RankReport& rank) { return rank.gpu.has_value(); });
  std::vector lines{text("rank  ", joined(kPhases, "  "), cards ? "   GPU" : "", "  host")};
  for (const RankReport& rank : ranks) {
    double total = 1e-9;
    for (const char* phase : kPhases) total += in_phase(rank, phase);
    std::string line = text(std::setw(4), rank.rank);
    for (const char* phase : kPhases) {
      const auto width = static_cast<int>(std::string_view{phase}.size()) + 1;
      line += text(std::setw(width), decimal(100 * in_phase(rank, phase) / total, 0), "%");
    }
    if (cards) line += text(std::setw(6), rank.gpu ? decimal(100 * rank.gpu->utilisation, 0) + "%" : "-");
    lines.push_back(text(line, "  ", rank.host, rank.held ? describe(*rank.held) : ""));
  }
  if (all > kMostRanksShown)
    lines.push_back(text("and ", all - kMostRanksShown, " more, which wait longer; --json has them all"));
  return lines;
}

}  // namespace

std::string status_text(const status::Report& report) {
  std::vector<std::vector<std::string>> paragraphs{heading(report)};
  if (report.verdict) {
    paragraphs.push_back({report.verdict->text});
    for (const std::string& note : report.verdict->notes) paragraphs.back().push_back("  " + note);
  }
  if (!report.ranks.empty() && !report.ranks[0].step_ms.empty()) paragraphs.push_back(rank_table(report.ranks));
  if (!report.events.empty()) paragraphs.emplace_back();
  for (const status::Event& event : std::span{report.events}.last(std::min(kMostEvents, report.events.size()))) {
    paragraphs.back().push_back(text(time_of_day(event.time), "  ", event.text));
  }
  std::string all;
  for (const std::vector<std::string>& lines : paragraphs) {
    if (!all.empty()) all += '\n';
    for (const std::string& line : lines) all += printable(line) + '\n';
  }
  return all;
}

}  // namespace lockstep
