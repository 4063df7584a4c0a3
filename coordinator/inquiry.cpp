// Who is at fault when a collective fails. A roll call tells a dead rank, whose stream breaks, from a frozen one and
// from one that is alive but late.
#include <algorithm>

#include "coordinator/membership.h"

namespace lockstep {

void Membership::open_inquiry(Attendee& complainant, const proto::Trouble& trouble) {
  complainant.complained = true;
  if (inquiry_) {
    // A rank that gives up closes its connections, and the neighbour's word of that may overtake its own.
    if (trouble.stalled() && !inquiry_->trouble.stalled()) *inquiry_ = {complainant.seen.worker.rank(), trouble};
    return;
  }
  inquiry_ = Inquiry{complainant.seen.worker.rank(), trouble};
  for (Attendee* rank : ranks_) rank->answered = false;
  proto::ToWorker message;
  message.mutable_roll_call();
  send_to_members(std::move(message));
}

void Membership::close_inquiry_if_due() {
  if (inquiry_->age < kShortestInquiry) return;
  if (const auto mute = std::ranges::find(ranks_, false, &Attendee::answered); mute != ranks_.end()) {
    // One that is connected has its whole timeout. One that has not come back to a restarted coordinator would have.
    if (!(*mute)->connection && inquiry_->age >= kLongestInquiry) lose_to_silence(**mute);
    return;
  }
  std::vector<Sighting> sightings;
  sightings.reserve(ranks_.size());
  for (const Attendee* rank : ranks_) sightings.push_back(rank->seen);
  const std::vector<int> late = ranks_that_hold_up(inquiry_->complainant);
  for (const int rank : late) {
    if (ranks_[rank]->claim != kNone) unwanted_.push_back(ranks_[rank]->claim);
  }
  go_on_after(explain_stall(sightings, late, inquiry_->complainant, inquiry_->trouble.error()));
}

// Those whom a gathering awaits. Otherwise those in the earliest step, unless they wait just as the complainant does.
std::vector<int> Membership::ranks_that_hold_up(int complainant) const {
  if (!inquiry_->trouble.stalled()) return {};
  const proto::Progress& waiting = ranks_[complainant]->seen.progress;
  std::int64_t earliest = waiting.step();
  for (const Attendee* rank : ranks_) earliest = std::min(earliest, rank->seen.progress.step());

  std::vector<int> late;
  for (const Attendee* rank : ranks_) {
    const proto::Progress& place = rank->seen.progress;
    const bool waits_too =
        is_wait_for_peers(place.phase()) || (place.step() == waiting.step() && place.phase() == waiting.phase());
    const bool behind = contributions_ > 0 ? !rank->contribution : place.step() == earliest && !waits_too;
    if (behind && !rank->complained) late.push_back(rank->seen.worker.rank());
  }
  return late;
}

}  // namespace lockstep
