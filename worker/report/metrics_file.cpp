#include "worker/report/metrics_file.h"

#include <fstream>
#include <utility>

#include "worker/report/metrics_json.h"

namespace lockstep {

MetricsFile::MetricsFile(std::filesystem::path path, std::int64_t step, Log& log) {
  std::uint64_t seen = 0;
  std::uint64_t kept = 0;
  std::ifstream earlier{path, std::ios::binary};
  for (std::string line; std::getline(earlier, line) && !earlier.eof();) {
    seen += line.size() + 1;
    const std::optional<MetricsLine> parsed = parse_metrics_line(line);
    if (!parsed) continue;
    if (parsed->step > step) break;
    kept = seen;
    if (parsed->is_evaluation) evaluated_step_ = parsed->step;
  }
  file_.emplace(std::move(path), kept, log);
}

void MetricsFile::append(const StepRecord& step) { file_->append(to_json(step)); }

void MetricsFile::append(std::int64_t step, const Evaluation& evaluation) {
  if (std::exchange(evaluated_step_, step) != step) file_->append(to_json(step, evaluation));
}

}  // namespace lockstep
