#include "worker/status/publisher.h"

#include <fstream>
#include <utility>

#include "base/text.h"
#include "coordinator/status/page.h"
#include "worker/files/atomic_file.h"

namespace lockstep::status {

void Publisher::write_to(std::optional<std::filesystem::path> folder) {
  writing_ = {};
  folder_ = std::move(folder);
}

Report Publisher::earlier_report() const {
  std::ostringstream json;
  if (folder_) json << std::ifstream{*folder_ / kReportFile}.rdbuf();
  return parse_report(json.view()).value_or(Report{});
}

void Publisher::save_and_serve(Report report) {
  save(report);
  site_.take(std::move(report));
}

std::string Publisher::save_for_coordinator(Report report) {
  constexpr std::size_t kMaxBytes = 1 << 20;
  save(report);
  std::string json = to_json(report);
  while (json.size() > kMaxBytes && !report.ranks.empty()) {
    report.ranks.resize(report.ranks.size() / 2);
    json = to_json(report);
  }
  return json;
}

void Publisher::save(Report& report) {
  report.time = seconds_since_1970();
  if (report.ended()) {
    writing_ = {};
    write(report);
  } else if (!writing_.valid() || writing_.wait_for(Seconds{0}) != std::future_status::timeout) {
    // With `deferred` allowed, a process that can start no more threads skips this write and does not throw.
    writing_ = std::async(std::launch::async | std::launch::deferred, [this, report] { write(report); });
  }
}

void Publisher::write(const Report& report) {
  try {
    const std::string json = to_json(report);
    write_without_sync(*folder_ / kReportFile, json);
    write_without_sync(*folder_ / "report.html", saved_page(json));
  } catch (const std::exception& error) {
    if (!std::exchange(failure_reported_, true)) log_.warn(text("the saved report is out of date: ", error.what()));
  }
}

void Publisher::save_trace(const std::string& trace) {
  try {
    write_atomically(*folder_ / "trace.json", trace);
    log_.info("The trace is trace.json in the run's folder. Open it in Perfetto or chrome://tracing.");
  } catch (const std::exception& error) {
    log_.warn(text("the trace is lost: ", error.what()));
  }
}

}  // namespace lockstep::status
