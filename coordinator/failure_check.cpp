// Finds who is at fault when a collective fails. The coordinator asks all ranks for a heartbeat (a roll call): a dead
// rank's stream breaks, a frozen rank does not answer, and a late rank answers with an earlier position.
#include <algorithm>

#include "coordinator/membership.h"

namespace lockstep {

void Membership::start_failure_check(Participant& reporter, const proto::Trouble& trouble) {
  reporter.reported_trouble = true;
  if (failure_check_) {
    // A rank that times out closes its connections, and its neighbour's report of that may arrive first. Prefer the
    // report of the timeout, which is nearer the cause.
    if (trouble.stalled() && !failure_check_->trouble.stalled()) *failure_check_ = {reporter.worker.rank(), trouble};
    return;
  }
  failure_check_ = FailureCheck{reporter.worker.rank(), trouble};
  for (Participant* rank : ranks_) rank->answered = false;
  proto::ToWorker message;
  message.mutable_roll_call();
  send_to_members(std::move(message));
}

void Membership::finish_failure_check_if_due() {
  if (failure_check_->age < kShortestFailureCheck) return;
  if (const auto unanswered = std::ranges::find(ranks_, false, &Participant::answered); unanswered != ranks_.end()) {
    // A connected rank gets its whole timeout. One that has not reconnected to a restarted coordinator by now is dead.
    if (!(*unanswered)->connection && failure_check_->age >= kLongestFailureCheck) lose_to_silence(**unanswered);
    return;
  }
  std::vector<WorkerPosition> positions;
  positions.reserve(ranks_.size());
  for (const Participant* rank : ranks_) positions.push_back({rank->worker, rank->progress});
  const std::vector<int> late = late_ranks(failure_check_->reporter);
  for (const int rank : late) {
    if (ranks_[rank]->claim != kNone) ranks_to_kill_.push_back(ranks_[rank]->claim);
  }
  regroup_or_end(explain_stall(positions, late, failure_check_->reporter, failure_check_->trouble.error()));
}

// During an all-gather, the ranks that have not contributed. Otherwise the ranks in the earliest step, except those
// that are only waiting, as the reporter is.
std::vector<int> Membership::late_ranks(int reporter) const {
  if (!failure_check_->trouble.stalled()) return {};
  const proto::Progress& waiting = ranks_[reporter]->progress;
  std::int64_t earliest = waiting.step();
  for (const Participant* rank : ranks_) earliest = std::min(earliest, rank->progress.step());

  std::vector<int> late;
  for (const Participant* rank : ranks_) {
    const proto::Progress& place = rank->progress;
    const bool waits_too =
        is_wait_for_peers(place.phase()) || (place.step() == waiting.step() && place.phase() == waiting.phase());
    const bool behind = contributions_ > 0 ? !rank->contribution : place.step() == earliest && !waits_too;
    if (behind && !rank->reported_trouble) late.push_back(rank->worker.rank());
  }
  return late;
}

}  // namespace lockstep
