#pragma once

#include <optional>

#include "worker/report/append_only_file.h"
#include "worker/report/records.h"

namespace lockstep {

// Writes metrics.jsonl.
class MetricsFile {
 public:
  // Drops what follows `step`, and a torn last line. Throws std::system_error.
  MetricsFile(std::filesystem::path path, std::int64_t step, Log& log);

  void append(const StepRecord& step);
  void append(std::int64_t step, const Evaluation& evaluation);  // At most one for a step.
  void sync() { file_->sync(); }

 private:
  std::optional<AppendOnlyFile> file_;
  std::int64_t evaluated_step_ = -1;
};

}  // namespace lockstep
