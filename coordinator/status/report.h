// All that the status page shows. Rank 0 sends all of it about once a second, so a coordinator needs no history.
#pragma once

#include <map>
#include <string_view>

#include "coordinator/status/findings.h"

namespace lockstep::status {

using Figures = std::map<std::string, double>;

struct RankReport {
  int rank = 0;
  std::string host;
  std::int64_t samples = 0;
  std::uint64_t bytes_sent = 0;
  std::uint64_t peak_memory_bytes = 0;
  Figures seconds;  // By phase, since this worker began to train.
  Figures step_ms;  // By phase, over the steps that the verdict covers. Without evaluation.
  std::optional<CardUse> gpu;
  std::optional<ShardUse> held;
};

// Means over stretches of steps, each of which ends with `step`.
struct Curves {
  std::vector<std::int64_t> step;
  std::vector<double> loss;
  std::vector<double> samples_per_second;
};

struct EvaluationReport {
  std::int64_t step = 0;
  Figures metrics;
};

struct Event {
  double time = 0;  // Seconds since 1970.
  std::string text;
};

struct Report {
  std::string state = "starting";  // Then "training" or "evaluating"; at last "finished", "stopped" or "failed".
  std::string reason;              // Why it ended early.
  double time = 0;                 // When it was made, in seconds since 1970.
  double age_seconds = 0;          // Set by whoever serves or prints the report.
  std::string listen;              // Where the job asks for its page to be served.
  std::string model;
  std::string out;
  std::string device;
  std::string transport;
  int workers = 0;
  std::int64_t step = 0;
  std::int64_t last_step = 0;
  std::int64_t epoch = 0;
  std::optional<double> loss;
  double lr = 0;
  Figures scalars;  // Of the latest step: the gradient's norm, and a script's own.
  double step_ms = 0;
  double samples_per_second = 0;
  std::optional<Verdict> verdict;
  std::vector<RankReport> ranks;
  std::vector<TableUse> tables;
  std::vector<Event> events;
  std::vector<EvaluationReport> evaluations;
  Curves curves;

  [[nodiscard]] bool ended() const { return state == "finished" || state == "stopped" || state == "failed"; }
};

inline constexpr std::string_view kReportFile = "status.json";

std::string to_json(const Report& report);                  // One line.
std::optional<Report> parse_report(std::string_view json);  // None if it is no report. Unknown keys are ignored.

double seconds_since_1970();

// Adds the line with the present time. When the list is full, the oldest event is dropped.
void add_event(std::vector<Event>& events, std::string line);

}  // namespace lockstep::status
