#include "coordinator/status/report.h"

#include <chrono>

#include "coordinator/status/json_fields.h"

namespace lockstep::status {

void each_field(Is<RankReport> auto& rank, auto field) {
  field("rank", rank.rank);
  field("host", rank.host);
  field("samples", rank.samples);
  field("bytes_sent", rank.bytes_sent);
  field("peak_memory_bytes", rank.peak_memory_bytes);
  field("seconds", rank.seconds);
  field("step_ms", rank.step_ms);
  field("gpu", rank.gpu);
  field("held", rank.held);
}

void each_field(Is<Curves> auto& curves, auto field) {
  field("step", curves.step);
  field("loss", curves.loss);
  field("samples_per_second", curves.samples_per_second);
}

void each_field(Is<EvaluationReport> auto& evaluation, auto field) {
  field("step", evaluation.step);
  field("metrics", evaluation.metrics);
}

void each_field(Is<Event> auto& event, auto field) {
  field("time", event.time);
  field("text", event.text);
}

void each_field(Is<Report> auto& report, auto field) {
  field("state", report.state);
  field("reason", report.reason);
  field("time", report.time);
  field("age_seconds", report.age_seconds);
  field("listen", report.listen);
  field("model", report.model);
  field("out", report.out);
  field("device", report.device);
  field("transport", report.transport);
  field("workers", report.workers);
  field("step", report.step);
  field("last_step", report.last_step);
  field("epoch", report.epoch);
  field("loss", report.loss);
  field("lr", report.lr);
  field("scalars", report.scalars);
  field("step_ms", report.step_ms);
  field("samples_per_second", report.samples_per_second);
  field("verdict", report.verdict);
  field("ranks", report.ranks);
  field("tables", report.tables);
  field("events", report.events);
  field("evaluations", report.evaluations);
  field("curves", report.curves);
}

std::string to_json(const Report& report) {
  return written(report).dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::optional<Report> parse_report(std::string_view json) {
  Report report;
  try {
    const Json parsed = Json::parse(json);
    if (!parsed.contains("state") || !parsed.contains("ranks")) return std::nullopt;
    read(parsed, report);
  } catch (const Json::exception&) {
    return std::nullopt;
  }
  const Curves& curves = report.curves;
  if (curves.loss.size() != curves.step.size() || curves.samples_per_second.size() != curves.step.size()) {
    return std::nullopt;
  }
  return report;
}

double seconds_since_1970() {
  return std::chrono::duration<double>{std::chrono::system_clock::now().time_since_epoch()}.count();
}

void add_event(std::vector<Event>& events, std::string line) {
  constexpr std::size_t kMostEvents = 200;
  if (events.size() >= kMostEvents) events.erase(events.begin());
  events.push_back({seconds_since_1970(), std::move(line)});
}

}  // namespace lockstep::status
