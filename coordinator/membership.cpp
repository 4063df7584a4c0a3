#include "coordinator/membership.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/ranks.h"
#include "base/text.h"

namespace lockstep {
namespace {

constexpr int kNoRank = -1;

proto::Ending make_ending(proto::Ending::Cause cause, const std::string& explanation) {
  proto::Ending ending;
  ending.set_cause(cause);
  ending.set_explanation(explanation);
  return ending;
}

proto::ToWorker announcing(proto::Ending ending) {
  proto::ToWorker message;
  *message.mutable_ending() = std::move(ending);
  return message;
}

}  // namespace

void Membership::receive(ConnectionId from, const proto::FromWorker& message) {
  const auto found = attendees_.find(from);
  if (found == attendees_.end()) {
    if (message.has_registration()) admit(from, message.registration());
    return;
  }
  if (ending_) return;
  Attendee& attendee = found->second;
  attendee.silence = {};
  if (message.has_heartbeat()) hear(from, attendee, message.heartbeat());
  if (!formed() || message.generation() != generation_) return;

  if (message.has_contribution()) contribute(attendee, message.contribution());
  if (message.has_trouble()) open_inquiry(attendee, message.trouble());
  if (message.has_leave()) leave(attendee);
  if (message.has_failure()) {
    lose(
        attendee, proto::Ending::FAILED,
        text(describe(attendee.seen.worker), " failed in ", describe(attendee.seen.progress), ": ", message.failure()));
  }
}

void Membership::disconnect(ConnectionId connection) {
  const auto found = attendees_.find(connection);
  if (found == attendees_.end()) return;
  Attendee& attendee = found->second;
  attendee.connected = false;
  if (ending_ || attendee.left) return;
  const proto::Worker& worker = attendee.seen.worker;
  if (worker.rank() == kNoRank) {  // Nothing depends on it yet, so another may take its place.
    log_.warn(text("the worker on ", worker.host(), " (pid ", worker.pid(), ") went away before the job began."));
    attendees_.erase(found);
    return;
  }
  lose(attendee, proto::Ending::DIED, explain_death(describe(worker), attendee.seen.progress));
}

void Membership::process_ended(int rank, const std::string& how) {
  if (ending_ || holder_of(rank) != nullptr) return;
  end(make_ending(proto::Ending::DIED, text("rank ", rank, " ", how, " before it registered.")));
}

void Membership::advance(Seconds elapsed) {
  if (ending_) return;
  since_last_arrival_ += elapsed;
  for (auto& [connection, attendee] : attendees_) {
    if (!attendee.connected) continue;
    attendee.silence += elapsed;
    if (attendee.silence > attendee.timeout) {
      lose_to_silence(attendee);
      return;
    }
    if (!formed() && since_last_arrival_ > attendee.patience) {
      give_up_forming();
      return;
    }
  }
  if (inquiry_) {
    inquiry_->age += elapsed;
    close_inquiry_if_due();
  }
}

std::vector<Delivery> Membership::take_deliveries() { return std::exchange(deliveries_, {}); }

bool Membership::anyone_listens() const {
  return std::ranges::any_of(attendees_, [](const auto& entry) { return entry.second.connected; });
}

const Membership::Attendee* Membership::holder_of(int rank) const {
  for (const auto& [connection, attendee] : attendees_) {
    if (attendee.seen.worker.rank() == rank) return &attendee;
  }
  return nullptr;
}

std::optional<std::string> Membership::reason_to_refuse(const proto::Registration& registration) const {
  if (registration.version() != proto::VERSION_CURRENT) {
    return text("it speaks version ", +proto::VERSION_CURRENT, " of the protocol, and the worker version ",
                +registration.version(), ". Use one release of Lockstep for both.");
  }
  if (registration.has_claim()) {
    const auto& claim = registration.claim();
    if (claim.size() != size_ || claim.rank() < 0 || claim.rank() >= size_) {
      return text("it expects ", counted(size_, "worker"), ", but the worker was launched as rank ", claim.rank(),
                  " of ", claim.size(), ". Make --workers agree with the launcher.");
    }
    if (const Attendee* holder = holder_of(claim.rank())) {
      return text(describe(holder->seen.worker), " has already claimed that rank. Give each job its own coordinator.");
    }
  }
  if (formed()) {
    return text("its job already has its ", counted(size_, "worker"), ". Give each job its own coordinator.");
  }
  return std::nullopt;
}

void Membership::admit(ConnectionId connection, const proto::Registration& registration) {
  const std::string who = text("the worker on ", registration.host(), " (pid ", registration.pid(), ")");
  if (const auto reason = reason_to_refuse(registration)) {
    const std::string refusal = text("the coordinator refused ", who, ": ", *reason);
    log_.warn(refusal);
    send(connection, announcing(make_ending(proto::Ending::REFUSED, refusal)));
    return;
  }
  if (ending_) {
    send(connection, announcing(*ending_));
    return;
  }
  Attendee& attendee = attendees_[connection];
  attendee.timeout = Seconds{registration.timeout_seconds()};
  attendee.patience = Seconds{registration.patience_seconds()};
  proto::Worker& worker = attendee.seen.worker;
  worker.set_rank(registration.has_claim() ? registration.claim().rank() : kNoRank);
  worker.set_incarnation(++incarnations_);
  worker.set_host(registration.host());
  worker.set_pid(registration.pid());
  since_last_arrival_ = {};
  proto::ToWorker welcome;
  welcome.set_incarnation(worker.incarnation());
  send(connection, std::move(welcome));
  log_.info(text(who, " registered: ", attendees_.size(), " of ", size_, "."));
  if (std::ssize(attendees_) == size_) form_group();
}

// A host's workers get neighbouring ranks, so that a ring crosses the network once a host.
void Membership::assign_ranks() {
  std::set<int> taken;
  std::multimap<std::string, proto::Worker*> unranked;
  for (auto& [connection, attendee] : attendees_) {
    proto::Worker& worker = attendee.seen.worker;
    if (worker.rank() == kNoRank) unranked.emplace(worker.host(), &worker);
    taken.insert(worker.rank());
  }
  int next = 0;
  for (const auto& [host, worker] : unranked) {
    while (taken.contains(next)) ++next;
    worker->set_rank(next++);
  }
}

void Membership::form_group() {
  assign_ranks();
  ++generation_;
  ranks_.resize(attendees_.size());
  for (auto& [connection, attendee] : attendees_) ranks_[attendee.seen.worker.rank()] = &attendee;
  proto::ToWorker message;
  for (const Attendee* attendee : ranks_) *message.mutable_group()->add_workers() = attendee->seen.worker;
  send_to_all(std::move(message));
}

void Membership::give_up_forming() {
  assign_ranks();
  std::vector<int> missing;
  for (int rank = 0; rank < size_; ++rank) {
    if (holder_of(rank) == nullptr) missing.push_back(rank);
  }
  std::set<std::string> hosts;
  for (const auto& [connection, attendee] : attendees_) hosts.insert(attendee.seen.worker.host());
  end(make_ending(proto::Ending::MISSING,
                  text(name_ranks(missing), " never registered: ", attendees_.size(), " of ", counted(size_, "worker"),
                       " came (from ", joined(hosts), "), then none for ", decimal(since_last_arrival_.count(), 1),
                       " s. Start the rest; if they are only slow to start, raise --timeout.")));
}

void Membership::hear(ConnectionId from, Attendee& attendee, const proto::Heartbeat& heartbeat) {
  attendee.seen.progress = heartbeat.progress();
  attendee.timeout = Seconds{heartbeat.timeout_seconds()};
  attendee.answered = attendee.answered || heartbeat.answers_roll_call();
  proto::ToWorker reply;
  proto::Pulse& pulse = *reply.mutable_pulse();
  if (formed()) *pulse.mutable_rank_zero() = ranks_.front()->seen.progress;
  send(from, std::move(reply));
}

void Membership::contribute(Attendee& attendee, const std::string& contribution) {
  if (attendee.contribution) return;
  attendee.contribution = contribution;
  if (++contributions_ < size_) return;
  contributions_ = 0;
  proto::ToWorker message;
  for (Attendee* rank : ranks_) message.mutable_gathered()->add_contributions(*std::exchange(rank->contribution, {}));
  send_to_all(std::move(message));
}

// A roll call tells a dead rank, whose stream breaks, from a frozen one and from one that is alive but late.
void Membership::open_inquiry(const Attendee& complainant, const std::string& error) {
  if (inquiry_) return;
  inquiry_ = Inquiry{complainant.seen.worker.rank(), error};
  for (Attendee* rank : ranks_) rank->answered = !rank->connected;
  proto::ToWorker message;
  message.mutable_roll_call();
  send_to_all(std::move(message));
}

void Membership::close_inquiry_if_due() {
  if (inquiry_->age < kShortestInquiry) return;
  if (const auto mute = std::ranges::find(ranks_, false, &Attendee::answered); mute != ranks_.end()) {
    if (inquiry_->age >= kLongestInquiry) lose_to_silence(**mute);
    return;
  }
  std::vector<Sighting> sightings;
  sightings.reserve(ranks_.size());
  for (const Attendee* rank : ranks_) sightings.push_back(rank->seen);
  end(explain_stall(sightings, inquiry_->complainant, inquiry_->error));
}

void Membership::leave(Attendee& attendee) {
  if (std::exchange(attendee.left, true)) return;
  if (++departures_ == size_) end(make_ending(proto::Ending::FINISHED, "all workers have left."));
}

void Membership::lose_to_silence(Attendee& attendee) {
  assign_ranks();
  lose(attendee, proto::Ending::SILENT,
       explain_silence(describe(attendee.seen.worker), attendee.seen.progress, attendee.silence));
  attendee.connected = false;  // It is told, in case it wakes, but not waited for.
}

void Membership::lose(Attendee& attendee, proto::Ending::Cause cause, const std::string& explanation) {
  proto::Ending ending = make_ending(cause, explanation);
  *ending.add_at_fault() = attendee.seen.worker;
  end(std::move(ending));
}

void Membership::end(proto::Ending ending) {
  ending_ = std::move(ending);
  send_to_all(announcing(*ending_));
}

void Membership::send(ConnectionId to, proto::ToWorker message) {
  message.set_generation(generation_);
  deliveries_.push_back({to, std::make_shared<const proto::ToWorker>(std::move(message))});
}

void Membership::send_to_all(proto::ToWorker message) {
  message.set_generation(generation_);
  const auto shared = std::make_shared<const proto::ToWorker>(std::move(message));
  for (const auto& [connection, attendee] : attendees_) {
    if (attendee.connected) deliveries_.push_back({connection, shared});
  }
}

}  // namespace lockstep
