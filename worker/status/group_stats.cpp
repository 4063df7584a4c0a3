#include "worker/status/group_stats.h"

#include "worker/status/link_speeds.h"

namespace lockstep::status {
namespace {

constexpr double kSecondsBetweenSnapshots = 1;
constexpr std::size_t kSnapshotsPerWindow = 10;
constexpr std::size_t kMinSnapshotsForVerdict = 3;

}  // namespace

GroupStats::GroupStats(Communicator& communicator, HostValues& host, JobInfo job, TableStats tables)
    : communicator_(communicator), host_(host), job_(std::move(job)), tables_(std::move(tables)) {}

bool GroupStats::count_step(double agreed_seconds, std::span<const SparseTraffic> traffic) {
  tables_.count(traffic);
  seconds_since_snapshot_ += agreed_seconds;
  return !warm_ || seconds_since_snapshot_ >= kSecondsBetweenSnapshots;
}

void GroupStats::take_snapshot(std::int64_t step, const RankFigures& mine, Range range) {
  seconds_since_snapshot_ = 0;
  latest_ = gather_snapshot(host_, communicator_.rank(), communicator_.size(), step, mine);
  if (!first_) first_ = latest_;
  if (step == first_->step) return;
  if (!warm_) warm_ = latest_;
  recent_.push_back(latest_);
  if (recent_.size() > kSnapshotsPerWindow + 1) recent_.pop_front();

  const Snapshot& from = range == Range::kAllSteps ? *warm_ : recent_.front();
  window_ = Window{from.step < step ? from : *first_, latest_};
  job_.tables = tables_.means(host_, communicator_.size());
  if (range == Range::kRecentSteps && recent_.size() < kMinSnapshotsForVerdict) return;

  const Diagnosis diagnosis = diagnose(window_);
  if (diagnosis.cause == Cause::kCommunication && job_.transport != "shm" && job_.link_speeds.empty()) {
    job_.link_speeds = measure_link_speeds(communicator_, job_.link);
  }
  verdict_ = verdict_on(window_, diagnosis, job_);
}

}  // namespace lockstep::status
