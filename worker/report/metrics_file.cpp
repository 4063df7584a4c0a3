#include "worker/report/metrics_file.h"

#include <fcntl.h>

#include <cerrno>
#include <fstream>
#include <utility>

#include "base/text.h"
#include "worker/files/atomic_file.h"
#include "worker/files/folder.h"
#include "worker/report/json_records.h"

namespace lockstep {

MetricsFile::MetricsFile(std::filesystem::path path, std::int64_t step, Log& log) : path_(std::move(path)), log_(log) {
  off_t seen = 0;
  off_t kept = 0;
  std::ifstream earlier{path_, std::ios::binary};
  for (std::string line; std::getline(earlier, line) && !earlier.eof();) {
    seen += static_cast<off_t>(line.size() + 1);
    const std::optional<MetricsLine> parsed = parse_metrics_line(line);
    if (!parsed) continue;
    if (parsed->step > step) break;
    kept = seen;
    if (parsed->is_evaluation) evaluated_step_ = parsed->step;
  }
  const int descriptor = ::open(path_.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  file_ = FileDescriptor{descriptor};
  if (!file_ || ::ftruncate(file_.get(), kept) != 0) {
    const int cause = errno;
    throw std::system_error{cause, std::generic_category(), "cannot write " + named(path_)};
  }
}

void MetricsFile::append(const StepRecord& step) { write(to_json(step)); }

void MetricsFile::append(std::int64_t step, const Evaluation& evaluation) {
  if (std::exchange(evaluated_step_, step) != step) write(to_json(step, evaluation));
}

void MetricsFile::sync() {
  write("");
  ::fdatasync(file_.get());
}

void MetricsFile::write(std::string_view line) {
  constexpr std::size_t kMostUnwritten = 64 << 20;
  if (unwritten_.size() < kMostUnwritten) unwritten_ += line;
  const std::size_t written = write_fully(file_.get(), std::as_bytes(std::span{unwritten_}));
  const int cause = errno;
  unwritten_.erase(0, written);
  if (!unwritten_.empty() && !std::exchange(failure_reported_, true)) {
    log_.error(text("cannot append to ", named(path_), ": ", std::generic_category().message(cause),
                    ". Training goes on, and the lines are written when there is room"));
  }
}

}  // namespace lockstep
