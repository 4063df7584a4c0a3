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
  Participant& participant = *found->second;
  participant.silence = {};
  if (message.has_heartbeat()) on_heartbeat(participant, message.heartbeat());
  if (ending_) return;
  if (participant.is_member()) {
    on_member_message(participant, message);
  } else if (message.has_ready()) {
    participant.ready = true;
    note_newcomers();
  } else if (message.has_failure()) {
    log_.warn(text(describe(participant.worker), " will not join: ", message.failure()));
    dismiss(participant, message.failure());
  }
}

// A worker that leaves or fails may still be in an earlier group, so those messages count for any generation.
void Membership::on_member_message(Participant& participant, const proto::FromWorker& message) {
  if (message.has_leave()) return leave(participant, message);
  if (message.has_failure()) {
    return lose(
        participant, proto::Ending::FAILED,
        text(describe(participant.worker), " failed in ", describe(participant.progress), ": ", message.failure()));
  }
  if (message.has_withdrawal()) {
    return lose(participant, proto::Ending::FAILED,
                text(describe(participant.worker), " left, as SIGTERM asked it to."));
  }
  if (message.has_terms()) store_job_config(message.terms());
  if (message.generation() != group_.generation()) return;
  if (departures_ > 0 && (message.has_contribution() || message.has_trouble())) return regroup_or_end({});
  if (message.has_contribution()) contribute(participant, message.contribution());
  if (message.has_trouble()) start_failure_check(participant, message.trouble());
  if (message.has_ready() && survives()) regroup_or_end({});
}

void Membership::disconnect(ConnectionId connection) {
  const auto found = connected_.find(connection);
  if (found == connected_.end()) return;
  Participant& participant = *found->second;
  connected_.erase(found);
  participant.connection.reset();
  if (ending_ || participant.left) return;
  lose(participant, proto::Ending::DIED, explain_death(describe(participant.worker), participant.progress));
}

// The launcher sees an exit before the stream breaks, and a child of the worker may even keep the stream open.
void Membership::process_ended(int claim, const std::string& how) {
  if (ending_) return;
  if (const Participant* const claimant = claimant_of(claim)) {
    if (claimant->connection) disconnect(*claimant->connection);
  } else if (!formed()) {
    end(make_ending(proto::Ending::DIED, text("rank ", claim, " ", how, " before it registered.")));
  }
}

void Membership::advance(Seconds elapsed) {
  since_last_registration_ += elapsed;
  for (Participant& participant : participants_) participant.silence += elapsed;
  const auto is_silent = [](const Participant& participant) {
    return !participant.left && participant.silence > participant.timeout;
  };
  while (!ending_) {
    const auto silent = std::ranges::find_if(participants_, is_silent);
    if (silent == participants_.end()) break;
    lose_to_silence(*silent);
  }
  if (ending_) return drop_silent_workers();
  const bool enough = std::ssize(participants_) >= min_workers();
  const auto timed_out = [&](const Participant& participant) {
    return since_last_registration_ > (enough ? participant.join_timeout : participant.quorum_timeout);
  };
  if (!formed() && std::ranges::any_of(participants_, timed_out)) {
    survives() && enough ? form_first_group() : give_up_forming();
  } else if (failure_check_) {
    failure_check_->age += elapsed;
    finish_failure_check_if_due();
  }
}

std::vector<Delivery> Membership::take_deliveries() { return std::exchange(deliveries_, {}); }
std::vector<int> Membership::take_ranks_to_kill() { return std::exchange(ranks_to_kill_, {}); }

bool Membership::any_connected() const { return !connected_.empty(); }

bool Membership::is_member(ConnectionId connection) const {
  const auto found = connected_.find(connection);
  return found != connected_.end() && found->second->is_member();
}

bool Membership::has_in_group(int claim) const {
  return std::ranges::any_of(ranks_, [claim](const Participant* rank) { return rank->claim == claim; });
}

Membership::Participant* Membership::find(std::uint64_t incarnation) {
  for (Participant& participant : participants_) {
    if (participant.worker.incarnation() == incarnation) return &participant;
  }
  return nullptr;
}

const Membership::Participant* Membership::claimant_of(int claim) const {
  const auto found = std::ranges::find(participants_, claim, &Participant::claim);
  return found != participants_.end() ? &*found : nullptr;
}

void Membership::on_heartbeat(Participant& participant, const proto::Heartbeat& heartbeat) {
  participant.progress = heartbeat.progress();
  participant.timeout = Seconds{heartbeat.timeout_seconds()};
  participant.answered = participant.answered || heartbeat.answers_roll_call();
  if (participant.is_member() && workers_min_workers_ == 0) workers_min_workers_ = std::max(0, heartbeat.min_workers());
  if (heartbeat.progress().step() > furthest_step_) {
    furthest_step_ = heartbeat.progress().step();
    stalled_groups_ = 0;
  }
  proto::ToWorker reply;
  proto::Pulse& pulse = *reply.mutable_pulse();
  if (formed() && ranks_.front()->connection) *pulse.mutable_rank_zero() = ranks_.front()->progress;
  pulse.set_newcomer_waits(newcomer_waits_);
  send(*participant.connection, std::move(reply));
}

void Membership::note_newcomers() {
  newcomer_waits_ =
      std::ssize(ranks_) < size_ &&
      std::ranges::any_of(participants_, [](const Participant& one) { return one.ready && !one.is_member(); });
}

void Membership::contribute(Participant& participant, const std::string& contribution) {
  if (participant.contribution) return;
  participant.contribution = contribution;
  if (++contributions_ < std::ssize(ranks_)) return;
  contributions_ = 0;
  proto::ToWorker message;
  for (Participant* rank : ranks_) {
    message.mutable_gathered()->add_contributions(*std::exchange(rank->contribution, {}));
  }
  send_to_members(std::move(message));
}

// Ranks leave only once all know how the job ends, so the first to leave settles the outcome, even if others then fail.
void Membership::leave(Participant& participant, const proto::FromWorker& message) {
  if (std::exchange(participant.left, true)) return;
  exit_status_ = message.leave().status();
  const bool group_is_broken = message.generation() != group_.generation() || failure_check_ || contributions_ > 0;
  if (++departures_ == std::ssize(ranks_) || group_is_broken) regroup_or_end({});
}

// Runs after the job has ended, so that neither the launcher nor this coordinator waits for silent workers.
void Membership::drop_silent_workers() {
  for (Participant& participant : participants_) {
    if (!participant.connection || participant.silence <= participant.timeout) continue;
    if (participant.claim != kNone) ranks_to_kill_.push_back(participant.claim);
    connected_.erase(*std::exchange(participant.connection, std::nullopt));
  }
}

void Membership::lose_to_silence(Participant& participant) {
  if (participant.claim != kNone) ranks_to_kill_.push_back(participant.claim);
  lose(participant, proto::Ending::SILENT,
       explain_silence(describe(participant.worker), participant.progress, participant.silence));
}

void Membership::lose(Participant& participant, proto::Ending::Cause cause, const std::string& explanation) {
  // Losing a non-member is harmless, as another can take its place, unless a launcher started a fixed set of ranks.
  if (!participant.is_member() && (survives() || participant.claim == kNone)) {
    log_.warn(text(describe(participant.worker), " went away before it had joined."));
    return dismiss(participant, explanation);
  }
  proto::Ending loss = make_ending(cause, explanation);
  *loss.add_at_fault() = participant.worker;
  formed() ? regroup_or_end(std::move(loss)) : end(std::move(loss));
}

// Forms a new group without the ranks at fault and with the ready newcomers, or ends the job if it cannot go on.
void Membership::regroup_or_end(proto::Ending loss) {
  if (departures_ > 0) {
    proto::Ending finished = make_ending(proto::Ending::FINISHED, "all workers have left.");
    finished.set_status(exit_status_);
    return end(std::move(finished));
  }
  if (!survives()) return end(std::move(loss));

  std::vector<Participant*> next = ranks_;
  for (const proto::Worker& worker : loss.at_fault()) std::erase(next, ranks_[worker.rank()]);
  std::vector<std::string> reasons;
  if (!loss.explanation().empty()) reasons.push_back(loss.explanation());
  for (Participant& participant : participants_) {
    if (participant.is_member() || !participant.ready || std::ssize(next) >= size_) continue;
    reasons.push_back(text(describe(participant.worker), " joins as rank ", next.size(), "."));
    next.push_back(&participant);
  }
  if (std::ssize(next) < std::min(min_workers(), size_) && !loss.at_fault().empty()) {
    *loss.mutable_explanation() +=
        text(" That leaves ", counted(std::ssize(next), "worker"), ", and --min-workers is ", min_workers(), ".");
    return end(std::move(loss));
  }
  if (next != ranks_) {
    stalled_groups_ = 0;
    furthest_step_ = 0;  // The new group may have to go back to a checkpoint.
  } else if (loss.cause() == proto::Ending::STALLED && ++stalled_groups_ >= kMostStalledGroups) {
    *loss.mutable_explanation() += " New groups of the same workers fared no better.";
    return end(std::move(loss));
  }

  const std::vector<Participant*> before = std::exchange(ranks_, {});
  for (const proto::Worker& worker : loss.at_fault()) dismiss(*before[worker.rank()], loss.explanation());
  form_group(std::move(next), joined(reasons, " "));
}

void Membership::dismiss(Participant& participant, const std::string& explanation) {
  if (participant.connection) {
    proto::ToWorker message;
    message.set_dismissal(explanation);
    send(*participant.connection, std::move(message));
  }
  forget(participant);
}

void Membership::forget(const Participant& participant) {
  if (participant.connection) connected_.erase(*participant.connection);
  participants_.remove_if([&](const Participant& other) { return &other == &participant; });
  note_newcomers();
}

void Membership::form_group(std::vector<Participant*> ranks, const std::string& reason) {
  set_ranks(std::move(ranks));
  if (group_.generation() == 0) group_.set_job(ranks_.front()->worker.incarnation());
  group_.set_generation(group_.generation() + 1);
  group_.set_min_workers(min_workers());
  group_.set_reason(reason);
  group_.clear_workers();
  for (const Participant* rank : ranks_) *group_.add_workers() = rank->worker;
  log_.info(text(reason, reason.empty() ? "" : " ", "Group ", group_.generation(), " has ",
                 counted(std::ssize(ranks_), "worker"), "."));
  proto::ToWorker message;
  *message.mutable_group() = group_;
  send_to_members(std::move(message));
}

void Membership::set_ranks(std::vector<Participant*> ranks) {
  ranks_ = std::move(ranks);
  for (int rank = 0; Participant* participant : ranks_) {
    participant->worker.set_rank(rank++);
    participant->contribution.reset();
    participant->reported_trouble = false;
  }
  contributions_ = 0;
  failure_check_.reset();
  note_newcomers();
}

void Membership::end(proto::Ending ending) {
  ending_ = std::move(ending);
  failure_check_.reset();
  proto::ToWorker message = ending_message(*ending_);
  message.set_generation(group_.generation());
  const auto shared = std::make_shared<const proto::ToWorker>(std::move(message));
  for (const auto& [connection, participant] : connected_) deliveries_.push_back({connection, shared});
  // The workers at fault get the message in case they wake up, but nobody waits for them to disconnect.
  for (const proto::Worker& worker : ending_->at_fault()) {
    Participant& culprit = *find(worker.incarnation());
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
  for (const Participant* rank : ranks_) {
    if (rank->connection) deliveries_.push_back({*rank->connection, shared});
  }
}

}  // namespace lockstep
