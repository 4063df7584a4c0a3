#include "bench/collectives/output.h"

#include <iomanip>
#include <nlohmann/json.hpp>

#include "base/text.h"

namespace lockstep {
namespace {

nlohmann::json describe(const BenchRow& row) {
  return {{"algorithm", row.algorithm},
          {"median_ms", row.timing.median_ms},
          {"p10_ms", row.timing.p10_ms},
          {"p90_ms", row.timing.p90_ms},
          {"calls", row.timing.calls}};
}

}  // namespace

std::string as_table(const BenchReport& report) {
  std::ostringstream out;
  const auto line = [&](const std::string& name, const auto&... cells) {
    out << "  " << std::left << std::setw(30) << name << std::right;
    ((out << std::setw(12) << cells), ...);
    out << '\n';
  };
  const BenchTiming& ours = report.result.timing;
  const auto row = [&](const std::string& name, const BenchTiming& timing) {
    const int places = ours.median_ms < 0.1 ? 4 : 3;
    line(name, decimal(timing.median_ms, places), decimal(timing.p10_ms, places), decimal(timing.p90_ms, places),
         timing.calls, decimal(timing.median_ms / ours.median_ms, 2) + 'x');
  };
  out << report.title << '\n';
  line("", "median ms", "10%", "90%", "calls", "time");
  row(text("Lockstep (", report.result.algorithm, ')'), ours);
  for (const BenchRow& peer : report.peers) row(peer.algorithm, peer.timing);
  out << '\n';
  line("max_bytes_sent", ours.max_bytes_sent);
  for (const auto& fact : report.facts) std::visit([&](const auto& value) { line(fact.first, value); }, fact.second);
  return std::move(out).str();
}

std::string as_json(const BenchReport& report) {
  nlohmann::json object = describe(report.result);
  object["max_bytes_sent"] = report.result.timing.max_bytes_sent;
  for (const BenchRow& peer : report.peers) object["peers"].push_back(describe(peer));
  for (const auto& fact : report.facts) std::visit([&](const auto& value) { object[fact.first] = value; }, fact.second);
  return object.dump() + '\n';
}

}  // namespace lockstep
