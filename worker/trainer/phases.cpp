#include "worker/trainer/phases.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/clock.h"

namespace lockstep {
namespace {

double busy(const PhaseSeconds& seconds) { return seconds.total() - seconds[Phase::kCommunication]; }

}  // namespace

double PhaseSeconds::total() const { return std::accumulate(by_phase.begin(), by_phase.end(), 0.0); }

double steady_seconds() { return Seconds{Clock::now().time_since_epoch()}.count(); }

PhaseClock::PhaseClock(std::function<double()> now) : now_(std::move(now)), recorded_until_(now_()) {}

void PhaseClock::follow(std::unique_ptr<CardTimer> card) {
  card_ = std::move(card);
  marks_.clear();
}

void PhaseClock::record_elapsed() {
  const double begin = std::exchange(recorded_until_, now_());
  on_host_[phase_] += recorded_until_ - begin;
  if (!keeps_spans_) return;
  if (spans_.size() > spans_settled_ && spans_.back().phase == phase_ && !spans_.back().on_card) {
    spans_.back().end = recorded_until_;
  } else {
    spans_.push_back({begin, recorded_until_, phase_});
  }
}

void PhaseClock::enter(Phase phase) {
  record_elapsed();
  phase_ = phase;
  if (card_ && (marks_.empty() || marks_.back().phase != phase) && card_->mark()) {
    marks_.push_back({phase, recorded_until_});
  }
  if (listener_) listener_(kPhaseNames[static_cast<std::size_t>(phase)]);
}

void PhaseClock::restart() {
  if (card_) card_->forget();
  marks_.clear();
  enter(Phase::kOther);
  on_host_ = at_last_vote_ = on_card_ = on_card_at_last_vote_ = {};
  waited_ = 0;
}

void PhaseClock::read_card() {
  while (marks_.size() > 1) {
    const std::optional<double> seconds = card_->take_interval();
    if (!seconds) return;
    const Mark mark = marks_.front();
    marks_.pop_front();
    on_card_[mark.phase] += *seconds;
    // The GPU cannot pass a mark before it is queued, which aligns its clock with the host's whenever it catches up.
    const double begin = std::max(card_reached_, mark.queued_at);
    card_reached_ = begin + *seconds;
    if (keeps_spans_) spans_.push_back({begin, card_reached_, mark.phase, /*on_card=*/true});
  }
}

PhaseSeconds PhaseClock::seconds() {
  record_elapsed();
  read_card();
  PhaseSeconds seconds = card_ ? on_card_ : on_host_;
  seconds[Phase::kWaiting] = std::min(waited_, seconds[Phase::kCommunication]);
  seconds[Phase::kCommunication] -= seconds[Phase::kWaiting];
  return seconds;
}

double PhaseClock::computing_seconds() const {
  const PhaseSeconds& seconds = card_ ? on_card_at_last_vote_ : at_last_vote_;
  return seconds[Phase::kForward] + seconds[Phase::kBackward];
}

Lap PhaseClock::lap() {
  record_elapsed();
  own_lap_ = {on_host_.total() - at_last_vote_.total(), card_ ? card_was_busy_ : busy(on_host_) - busy(at_last_vote_)};
  return own_lap_;
}

void PhaseClock::settle(Lap longest) {
  record_elapsed();
  const double in_collectives = on_host_[Phase::kCommunication] - at_last_vote_[Phase::kCommunication];
  const double waited = std::clamp(longest.busy - own_lap_.busy, 0.0, in_collectives);
  waited_ += waited;
  agreed_seconds_ += longest.all;
  at_last_vote_ = on_host_;
  relabel_as_waiting(waited);
  read_card();
  card_was_busy_ = busy(on_card_) - busy(std::exchange(on_card_at_last_vote_, on_card_));
}

// The wait is put at the start of the communication, since nothing can be summed until the slowest rank arrives.
void PhaseClock::relabel_as_waiting(double seconds) {
  for (std::size_t at = spans_settled_; at < spans_.size() && seconds > 0; ++at) {
    const PhaseSpan span = spans_[at];
    if (span.phase != Phase::kCommunication || span.on_card) continue;
    spans_[at] = {span.begin, std::min(span.end, span.begin + seconds), Phase::kWaiting};
    if (spans_[at].end < span.end) spans_.push_back({spans_[at].end, span.end, span.phase});
    seconds -= span.end - span.begin;
  }
  spans_settled_ = spans_.size();
}

double PhaseClock::take_agreed_seconds() { return std::exchange(agreed_seconds_, 0); }

std::vector<PhaseSpan> PhaseClock::take_spans() {
  record_elapsed();
  read_card();
  keeps_spans_ = false;
  spans_settled_ = 0;
  return std::exchange(spans_, {});
}

}  // namespace lockstep
