#include "worker/status/group_watch.h"

#include "worker/status/link_survey.h"

namespace lockstep::status {
namespace {

constexpr double kSecondsBetweenLooks = 1;
constexpr std::size_t kLooksInAWindow = 10;
constexpr std::size_t kLooksForAVerdict = 3;

}  // namespace

GroupWatch::GroupWatch(Communicator& communicator, HostValues& host, Circumstances job, TableTally tables)
    : communicator_(communicator), host_(host), job_(std::move(job)), tables_(std::move(tables)) {}

bool GroupWatch::count_step(double agreed_seconds, std::span<const SparseTraffic> traffic) {
  tables_.count(traffic);
  seconds_since_look_ += agreed_seconds;
  return !warm_ || seconds_since_look_ >= kSecondsBetweenLooks;
}

void GroupWatch::look(std::int64_t step, const RankFigures& mine, Over over) {
  seconds_since_look_ = 0;
  latest_ = take_look(host_, communicator_.rank(), communicator_.size(), step, mine);
  if (!first_) first_ = latest_;
  if (step == first_->step) return;
  if (!warm_) warm_ = latest_;
  recent_.push_back(latest_);
  if (recent_.size() > kLooksInAWindow + 1) recent_.pop_front();

  const Snapshot& from = over == Over::kAllSteps ? *warm_ : recent_.front();
  window_ = Window{from.step < step ? from : *first_, latest_};
  job_.tables = tables_.means(host_, communicator_.size());
  if (over == Over::kRecentSteps && recent_.size() < kLooksForAVerdict) return;

  const Diagnosis diagnosis = diagnose(window_);
  if (diagnosis.cause == Cause::kCommunication && job_.transport != "shm" && job_.link_speeds.empty()) {
    job_.link_speeds = survey_links(communicator_, job_.link);
  }
  verdict_ = verdict_on(window_, diagnosis, job_);
}

}  // namespace lockstep::status
