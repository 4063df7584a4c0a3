#include "coordinator/membership.h"

#include <algorithm>
#include <utility>

#include "base/text.h"

namespace lockstep {

void Membership::receive(ConnectionId from, const proto::FromWorker& message) {
  const auto found = connected_.find(from);
  if (found == connected_.end()) {
    if (message.has_registration()) admit(from, message.registration());
    return;
  }
  Attendee& attendee = *found->second;
  attendee.silence = {};
  if (message.has_heartbeat()) hear(attendee, message.heartbeat());
  if (ending_) return;
  if (attendee.is_member()) {
    hear_member(attendee, message);
  } else if (message.has_ready()) {
    attendee.ready = true;
    note_newcomers();
  } else if (message.has_failure()) {
    log_.warn(text(describe(attendee.seen.worker), " will not join: ", message.failure()));
    dismiss(attendee, message.failure());
  }
}

// A worker that leaves or fails may not yet have moved to the present group.
void Membership::hear_member(Attendee& attendee, const proto::FromWorker& message) {
  if (message.has_leave()) return leave(attendee, message);
  if (message.has_failure()) {
    return lose(
        attendee, proto::Ending::FAILED,
        text(describe(attendee.seen.worker), " failed in ", describe(attendee.seen.progress), ": ", message.failure()));
  }
  if (message.has_withdrawal()) {
    return lose(attendee, proto::Ending::FAILED,
                text(describe(attendee.seen.worker), " left, as SIGTERM asked it to."));
  }
  if (message.has_terms()) hear_terms(message.terms());
  if (message.generation() != group_.generation()) return;
  if (departures_ > 0 && (message.has_contribution() || message.has_trouble())) return go_on_after({});
  if (message.has_contribution()) contribute(attendee, message.contribution());
  if (message.has_trouble()) open_inquiry(attendee, message.trouble());
  if (message.has_ready() && survives()) go_on_after({});
}

void Membership::disconnect(ConnectionId connection) {
  const auto found = connected_.find(connection);
  if (found == connected_.end()) return;
  Attendee& attendee = *found->second;
  connected_.erase(found);
  attendee.connection.reset();
  if (ending_ || attendee.left) return;
  lose(attendee, proto::Ending::DIED, explain_death(describe(attendee.seen.worker), attendee.seen.progress));
}

// The launcher knows sooner than the stream, which a child that the worker left behind may even keep open.
void Membership::process_ended(int claim, const std::string& how) {
  if (ending_) return;
  if (const Attendee* const claimant = claimant_of(claim)) {
    if (claimant->connection) disconnect(*claimant->connection);
  } else if (!formed()) {
    end(make_ending(proto::Ending::DIED, text("rank ", claim, " ", how, " before it registered.")));
  }
}

void Membership::advance(Seconds elapsed) {
  since_last_arrival_ += elapsed;
  for (Attendee& attendee : attendees_) attendee.silence += elapsed;
  const auto is_silent = [](const Attendee& attendee) { return !attendee.left && attendee.silence > attendee.timeout; };
  while (!ending_) {
    const auto silent = std::ranges::find_if(attendees_, is_silent);
    if (silent == attendees_.end()) break;
    lose_to_silence(*silent);
  }
  if (ending_) return give_up_on_the_silent();
  const bool enough = std::ssize(attendees_) >= min_workers();
  const auto is_impatient = [&](const Attendee& attendee) {
    return since_last_arrival_ > (enough ? attendee.patience : attendee.long_patience);
  };
  if (!formed() && std::ranges::any_of(attendees_, is_impatient)) {
    survives() && enough ? form_first_group() : give_up_forming();
  } else if (inquiry_) {
    inquiry_->age += elapsed;
    close_inquiry_if_due();
  }
}

std::vector<Delivery> Membership::take_deliveries() { return std::exchange(deliveries_, {}); }
std::vector<int> Membership::take_unwanted() { return std::exchange(unwanted_, {}); }

bool Membership::anyone_listens() const { return !connected_.empty(); }

bool Membership::is_member(ConnectionId connection) const {
  const auto found = connected_.find(connection);
  return found != connected_.end() && found->second->is_member();
}

bool Membership::has_in_group(int claim) const {
  return std::ranges::any_of(ranks_, [claim](const Attendee* rank) { return rank->claim == claim; });
}

Membership::Attendee* Membership::find(std::uint64_t incarnation) {
  for (Attendee& attendee : attendees_) {
    if (attendee.seen.worker.incarnation() == incarnation) return &attendee;
  }
  return nullptr;
}

const Membership::Attendee* Membership::claimant_of(int claim) const {
  const auto found = std::ranges::find(attendees_, claim, &Attendee::claim);
  return found != attendees_.end() ? &*found : nullptr;
}

void Membership::hear(Attendee& attendee, const proto::Heartbeat& heartbeat) {
  attendee.seen.progress = heartbeat.progress();
  attendee.timeout = Seconds{heartbeat.timeout_seconds()};
  attendee.answered = attendee.answered || heartbeat.answers_roll_call();
  if (attendee.is_member() && workers_min_workers_ == 0) workers_min_workers_ = std::max(0, heartbeat.min_workers());
  if (heartbeat.progress().step() > furthest_step_) {
    furthest_step_ = heartbeat.progress().step();
    fruitless_groups_ = 0;
  }
  proto::ToWorker reply;
  proto::Pulse& pulse = *reply.mutable_pulse();
  if (formed() && ranks_.front()->connection) *pulse.mutable_rank_zero() = ranks_.front()->seen.progress;
  pulse.set_newcomer_waits(newcomer_waits_);
  send(*attendee.connection, std::move(reply));
}

void Membership::note_newcomers() {
  newcomer_waits_ = std::ssize(ranks_) < size_ &&
                    std::ranges::any_of(attendees_, [](const Attendee& one) { return one.ready && !one.is_member(); });
}

void Membership::contribute(Attendee& attendee, const std::string& contribution) {
  if (attendee.contribution) return;
  attendee.contribution = contribution;
  if (++contributions_ < std::ssize(ranks_)) return;
  contributions_ = 0;
  proto::ToWorker message;
  for (Attendee* rank : ranks_) message.mutable_gathered()->add_contributions(*std::exchange(rank->contribution, {}));
  send_to_members(std::move(message));
}

// Ranks leave only once all know how the job ends, so the first to do so settles that, whatever befalls the rest.
void Membership::leave(Attendee& attendee, const proto::FromWorker& message) {
  if (std::exchange(attendee.left, true)) return;
  parting_status_ = message.leave().status();
  const bool group_is_broken = message.generation() != group_.generation() || inquiry_ || contributions_ > 0;
  if (++departures_ == std::ssize(ranks_) || group_is_broken) go_on_after({});
}

// After the end, so that neither a launcher nor this coordinator waits for them.
void Membership::give_up_on_the_silent() {
  for (Attendee& attendee : attendees_) {
    if (!attendee.connection || attendee.silence <= attendee.timeout) continue;
    if (attendee.claim != kNone) unwanted_.push_back(attendee.claim);
    connected_.erase(*std::exchange(attendee.connection, std::nullopt));
  }
}

void Membership::lose_to_silence(Attendee& attendee) {
  if (attendee.claim != kNone) unwanted_.push_back(attendee.claim);
  lose(attendee, proto::Ending::SILENT,
       explain_silence(describe(attendee.seen.worker), attendee.seen.progress, attendee.silence));
}

void Membership::lose(Attendee& attendee, proto::Ending::Cause cause, const std::string& explanation) {
  // Before the start, another may take its place, unless a launcher started a fixed set.
  if (!attendee.is_member() && (survives() || attendee.claim == kNone)) {
    log_.warn(text(describe(attendee.seen.worker), " went away before it had joined."));
    return dismiss(attendee, explanation);
  }
  proto::Ending loss = make_ending(cause, explanation);
  *loss.add_at_fault() = attendee.seen.worker;
  formed() ? go_on_after(std::move(loss)) : end(std::move(loss));
}

// Replaces the group by one without those at fault, and with the newcomers; or else ends the job.
void Membership::go_on_after(proto::Ending loss) {
  if (departures_ > 0) {
    proto::Ending finished = make_ending(proto::Ending::FINISHED, "all workers have left.");
    finished.set_status(parting_status_);
    return end(std::move(finished));
  }
  if (!survives()) return end(std::move(loss));

  std::vector<Attendee*> next = ranks_;
  for (const proto::Worker& worker : loss.at_fault()) std::erase(next, ranks_[worker.rank()]);
  std::vector<std::string> reasons;
  if (!loss.explanation().empty()) reasons.push_back(loss.explanation());
  for (Attendee& attendee : attendees_) {
    if (attendee.is_member() || !attendee.ready || std::ssize(next) >= size_) continue;
    reasons.push_back(text(describe(attendee.seen.worker), " joins as rank ", next.size(), "."));
    next.push_back(&attendee);
  }
  if (std::ssize(next) < std::min(min_workers(), size_) && !loss.at_fault().empty()) {
    *loss.mutable_explanation() +=
        text(" That leaves ", counted(std::ssize(next), "worker"), ", and --min-workers is ", min_workers(), ".");
    return end(std::move(loss));
  }
  if (next != ranks_) {
    fruitless_groups_ = 0;
    furthest_step_ = 0;  // The new group may have to go back to a checkpoint.
  } else if (loss.cause() == proto::Ending::STALLED && ++fruitless_groups_ >= kMostFruitlessGroups) {
    *loss.mutable_explanation() += " New groups of the same workers fared no better.";
    return end(std::move(loss));
  }

  const std::vector<Attendee*> before = std::exchange(ranks_, {});
  for (const proto::Worker& worker : loss.at_fault()) dismiss(*before[worker.rank()], loss.explanation());
  form_group(std::move(next), joined(reasons, " "));
}

void Membership::dismiss(Attendee& attendee, const std::string& explanation) {
  if (attendee.connection) {
    proto::ToWorker message;
    message.set_dismissal(explanation);
    send(*attendee.connection, std::move(message));
  }
  forget(attendee);
}

void Membership::forget(const Attendee& attendee) {
  if (attendee.connection) connected_.erase(*attendee.connection);
  attendees_.remove_if([&](const Attendee& other) { return &other == &attendee; });
  note_newcomers();
}

void Membership::form_group(std::vector<Attendee*> ranks, const std::string& reason) {
  seat_group(std::move(ranks));
  if (group_.generation() == 0) group_.set_job(ranks_.front()->seen.worker.incarnation());
  group_.set_generation(group_.generation() + 1);
  group_.set_min_workers(min_workers());
  group_.set_reason(reason);
  group_.clear_workers();
  for (const Attendee* rank : ranks_) *group_.add_workers() = rank->seen.worker;
  log_.info(text(reason, reason.empty() ? "" : " ", "Group ", group_.generation(), " has ",
                 counted(std::ssize(ranks_), "worker"), "."));
  proto::ToWorker message;
  *message.mutable_group() = group_;
  send_to_members(std::move(message));
}

void Membership::seat_group(std::vector<Attendee*> ranks) {
  ranks_ = std::move(ranks);
  for (int rank = 0; Attendee* attendee : ranks_) {
    attendee->seen.worker.set_rank(rank++);
    attendee->contribution.reset();
    attendee->complained = false;
  }
  contributions_ = 0;
  inquiry_.reset();
  note_newcomers();
}

void Membership::end(proto::Ending ending) {
  ending_ = std::move(ending);
  inquiry_.reset();
  proto::ToWorker message = announcing(*ending_);
  message.set_generation(group_.generation());
  const auto shared = std::make_shared<const proto::ToWorker>(std::move(message));
  for (const auto& [connection, attendee] : connected_) deliveries_.push_back({connection, shared});
  // They have been told, in case they wake, but nobody is to wait for them.
  for (const proto::Worker& worker : ending_->at_fault()) {
    Attendee& culprit = *find(worker.incarnation());
    if (culprit.connection) connected_.erase(*std::exchange(culprit.connection, std::nullopt));
  }
}

void Membership::send(ConnectionId to, proto::ToWorker message) {
  message.set_generation(group_.generation());
  deliveries_.push_back({to, std::make_shared<const proto::ToWorker>(std::move(message))});
}

void Membership::send_to_members(proto::ToWorker message) {
  message.set_generation(group_.generation());
  const auto shared = std::make_shared<const proto::ToWorker>(std::move(message));
  for (const Attendee* rank : ranks_) {
    if (rank->connection) deliveries_.push_back({*rank->connection, shared});
  }
}

}  // namespace lockstep
