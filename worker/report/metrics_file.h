#pragma once

#include <filesystem>

#include "base/file_descriptor.h"
#include "base/log.h"
#include "worker/report/records.h"

namespace lockstep {

// metrics.jsonl. Each line goes to the kernel as it is appended, so a kill loses none. While the disk is full, lines
// wait in memory.
class MetricsFile {
 public:
  // Drops what follows `step`, and a torn last line. Throws std::system_error.
  MetricsFile(std::filesystem::path path, std::int64_t step, Log& log);

  void append(const StepRecord& step);
  void append(std::int64_t step, const Evaluation& evaluation);  // At most one for a step.
  void sync();

 private:
  void write(std::string_view line);

  std::filesystem::path path_;
  Log& log_;
  FileDescriptor file_;
  std::string unwritten_;
  std::int64_t evaluated_step_ = -1;
  bool failure_reported_ = false;
};

}  // namespace lockstep
