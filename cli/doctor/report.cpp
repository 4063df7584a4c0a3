#include "cli/doctor/report.h"

#include <algorithm>
#include <array>
#include <iomanip>
#include <nlohmann/json.hpp>

#include "base/ranks.h"
#include "base/text.h"

namespace lockstep::doctor {
namespace {

constexpr std::size_t kMostPairsShown = 28;  // Eight ranks have this many pairs.

const char* name_of(Level level) { return std::array{"ok", "warning", "problem"}.at(static_cast<std::size_t>(level)); }

void print_pairs(std::ostream& out, const Report& report) {
  std::vector<Pair> pairs = report.pairs;
  if (pairs.empty()) return;
  out << "\nPairs over " << report.transport;
  if (pairs.size() > kMostPairsShown) {
    out << ": the slowest " << kMostPairsShown << " of " << pairs.size();
    std::ranges::sort(pairs, {}, [](const Pair& pair) { return pair.link.bytes_per_second; });
    pairs.resize(kMostPairsShown);
  }
  out << "\n  rank  rank  latency, us  GB/s each way  hosts\n" << std::right;
  for (const auto& [low, high, link] : pairs) {
    const std::string &one = report.hosts[low], &other = report.hosts[high];
    out << std::setw(6) << low << std::setw(6) << high << std::setw(13) << decimal(link.latency_seconds * 1e6, 1)
        << std::setw(15) << decimal(link.bytes_per_second / 1e9, 3) << "  "
        << printable(one == other ? one : text(one, ", ", other)) << '\n';
  }
}

}  // namespace

std::int64_t Report::count(Level level) const { return std::ranges::count(findings, level, &Finding::level); }

std::string as_text(const Report& report) {
  std::ostringstream out;
  for (const Finding& finding : report.findings) {
    const std::string who = finding.ranks.empty() ? "" : text('[', name_ranks(finding.ranks), "] ");
    out << std::left << std::setw(9) << name_of(finding.level) << std::setw(15) << finding.topic << who
        << printable(finding.what) << '\n';
    if (!finding.fix.empty()) out << std::setw(24) << "" << "Fix: " << printable(finding.fix) << '\n';
  }
  print_pairs(out, report);
  out << '\n'
      << counted(report.count(Level::kProblem), "problem") << ", " << counted(report.count(Level::kWarning), "warning")
      << ".\n";
  return std::move(out).str();
}

std::string as_json(const Report& report) {
  using Json = nlohmann::ordered_json;
  Json findings = Json::array();
  for (const Finding& finding : report.findings) {
    findings.push_back({{"topic", finding.topic},
                        {"level", name_of(finding.level)},
                        {"what", finding.what},
                        {"fix", finding.fix.empty() ? Json{} : Json(finding.fix)},
                        {"ranks", finding.ranks.empty() ? Json{} : Json(finding.ranks)}});
  }
  Json pairs = Json::array();
  for (const auto& [low, high, link] : report.pairs) {
    pairs.push_back({{"ranks", {low, high}},
                     {"latency_seconds", link.latency_seconds},
                     {"bytes_per_second", link.bytes_per_second}});
  }
  const Json all{{"problems", report.count(Level::kProblem)},
                 {"warnings", report.count(Level::kWarning)},
                 {"hosts", report.hosts},
                 {"transport", report.transport.empty() ? Json{} : Json(report.transport)},
                 {"findings", findings},
                 {"pairs", pairs}};
  return all.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace lockstep::doctor
