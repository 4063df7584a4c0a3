// The lines of metrics.jsonl, and summary.json. Each ends in a newline; a number that is not finite becomes null.
#pragma once

#include <string_view>

#include "worker/report/records.h"

namespace lockstep {

const char* name_of(RunStatus status);

std::string to_json(const StepRecord& step);
std::string to_json(std::int64_t step, const Evaluation& evaluation);
std::string to_json(const Summary& summary);

struct MetricsLine {
  std::int64_t step = 0;
  bool is_evaluation = false;
};

// None if it is not a whole line of metrics.jsonl.
std::optional<MetricsLine> parse_metrics_line(std::string_view line);

}  // namespace lockstep
