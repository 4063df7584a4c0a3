// How workers enter a job: at its start, late, or by registering again after the coordinator has restarted.
#include <algorithm>
#include <limits>
#include <map>
#include <numeric>
#include <set>

#include "base/ranks.h"
#include "base/text.h"
#include "coordinator/membership.h"

namespace lockstep {
namespace {

constexpr const char* kLeftBehind = "the job went on without this worker while it was out of touch.";

proto::Worker worker_of(const proto::Registration& registration, int rank) {
  proto::Worker worker;
  worker.set_rank(rank);
  worker.set_incarnation(registration.incarnation());
  worker.set_host(registration.host());
  worker.set_pid(registration.pid());
  return worker;
}

// Whether the group lists each worker once, in rank order, and includes the worker that sent it.
bool is_sound(const proto::Group& group, std::uint64_t sender) {
  std::set<std::uint64_t> seen;
  for (int rank = 0; const proto::Worker& worker : group.workers()) {
    if (worker.rank() != rank++ || !seen.insert(worker.incarnation()).second) return false;
  }
  // Later increments must not wrap.
  constexpr std::uint64_t kLastGeneration = std::numeric_limits<std::int64_t>::max();
  return group.generation() > 0 && group.generation() <= kLastGeneration && seen.contains(sender);
}

}  // namespace

void Membership::admit(ConnectionId connection, const proto::Registration& registration) {
  if (const auto reason = reason_to_refuse(registration)) {
    return refuse(connection, worker_of(registration, kNone), *reason);
  }
  if (ending_) return send(connection, ending_message(*ending_));
  since_last_registration_ = {};
  if (registration.group().generation() > group_.generation()) adopt(registration);
  const bool known = registration.has_group() || find(registration.incarnation()) != nullptr;
  known ? admit_returning(connection, registration) : admit_new(connection, registration);
}

std::optional<std::string> Membership::reason_to_refuse(const proto::Registration& registration) const {
  if (registration.version() != proto::VERSION_CURRENT) {
    return text("it speaks version ", +proto::VERSION_CURRENT, " of the protocol, and the worker version ",
                +registration.version(), ". Use one release of Lockstep for both.");
  }
  if (registration.has_group()) {
    if (!is_sound(registration.group(), registration.incarnation())) return "its account of its group makes no sense.";
    if (formed() && registration.group().job() != group_.job()) {
      return "it belongs to another job. Give each job its own coordinator.";
    }
    return std::nullopt;
  }
  if (registration.min_workers() > size_) {
    return text("--min-workers is ", registration.min_workers(), ", but the job has only ", counted(size_, "worker"),
                ".");
  }
  // With --min-workers, a launcher's rank only suggests an order, so no claim is refused.
  if (survives() || (!formed() && registration.min_workers() > 0)) return std::nullopt;
  if (registration.has_claim()) {
    const auto& claim = registration.claim();
    if (claim.size() != size_ || claim.rank() < 0 || claim.rank() >= size_) {
      return text("it expects ", counted(size_, "worker"), ", but the worker was launched as rank ", claim.rank(),
                  " of ", claim.size(), ". Make --workers agree with the launcher.");
    }
    const Participant* const holder = claimant_of(claim.rank());
    if (holder != nullptr && holder->worker.incarnation() != registration.incarnation()) {
      return text(describe(holder->worker), " has already claimed rank ", claim.rank(),
                  ". Give each job its own coordinator.");
    }
  }
  const auto is_it = [&](const Participant* rank) { return rank->worker.incarnation() == registration.incarnation(); };
  if (formed() && std::ranges::none_of(ranks_, is_it)) {
    return text("its job already has its ", counted(size_, "worker"),
                ". Give each job its own coordinator, or start a job with --min-workers to let workers in later.");
  }
  return std::nullopt;
}

void Membership::refuse(ConnectionId connection, const proto::Worker& worker, const std::string& reason) {
  const std::string refusal = text("the coordinator refused ", describe(worker), ": ", reason);
  log_.warn(refusal);
  send(connection, ending_message(make_ending(proto::Ending::REFUSED, refusal)));
}

void Membership::admit_new(ConnectionId connection, const proto::Registration& registration) {
  Participant& participant = participants_.emplace_back();
  participant.worker = worker_of(registration, kNone);
  attach(participant, connection, registration);
  welcome(participant);
  if (formed()) {
    log_.info(text(describe(participant.worker), " registered, and will join when it is ready and there is room."));
    return;
  }
  if (workers_min_workers_ == 0) workers_min_workers_ = std::max(0, registration.min_workers());
  log_.info(text(describe(participant.worker), " registered: ", participants_.size(), " of ", size_, "."));
  if (std::ssize(participants_) == size_) form_first_group();
}

void Membership::admit_returning(ConnectionId connection, const proto::Registration& registration) {
  Participant* const participant = find(registration.incarnation());
  proto::ToWorker message;
  if (participant == nullptr) {
    message.set_dismissal(kLeftBehind);
    return send(connection, std::move(message));
  }
  attach(*participant, connection, registration);
  store_job_config(registration.terms());
  if (!participant->is_member()) return welcome(*participant);
  if (registration.group().generation() == group_.generation()) return;
  *message.mutable_group() = group_;
  send(connection, std::move(message));
}

// Adopts a group that an earlier coordinator formed. Each member must register again within its timeout.
void Membership::adopt(const proto::Registration& registration) {
  group_ = registration.group();
  if (job_config_.empty()) job_config_ = registration.terms();
  workers_min_workers_ = std::max({0, group_.min_workers(), registration.min_workers()});
  for (Participant* rank : ranks_) rank->worker.set_rank(kNone);
  std::vector<Participant*> ranks;
  for (const proto::Worker& worker : group_.workers()) {
    Participant* participant = find(worker.incarnation());
    if (participant == nullptr) {
      participant = &participants_.emplace_back(
          Participant{.worker = worker, .timeout = Seconds{registration.timeout_seconds()}});
    }
    ranks.push_back(participant);
  }
  const bool first_adoption = !formed();
  const std::vector<Participant*> before = ranks_;
  set_ranks(std::move(ranks));
  departures_ = static_cast<int>(std::ranges::count_if(ranks_, &Participant::left));
  log_.info(text("Took up a job that is under way: group ", group_.generation(), " has ",
                 counted(std::ssize(ranks_), "worker"), "."));

  for (Participant* stale : before) {
    if (!stale->is_member()) dismiss(*stale, kLeftBehind);
  }
  proto::ToWorker message;
  *message.mutable_group() = group_;
  send_to_members(std::move(message));  // Some may have missed it.
  if (!first_adoption) return;
  for (auto next = participants_.begin(); next != participants_.end();) {
    const Participant& early = *next++;
    if (early.is_member()) continue;
    if (survives()) {
      welcome(early);
    } else {
      refuse(*early.connection, early.worker, "its job is under way, and has no --min-workers.");
      forget(early);
    }
  }
}

void Membership::attach(Participant& participant, ConnectionId connection, const proto::Registration& registration) {
  if (participant.connection) connected_.erase(*participant.connection);
  participant.connection = connection;
  connected_[connection] = &participant;
  participant.claim = registration.has_claim() ? std::max(registration.claim().rank(), 0) : kNone;
  participant.timeout = Seconds{registration.timeout_seconds()};
  participant.join_timeout = Seconds{registration.patience_seconds()};
  participant.quorum_timeout = Seconds{registration.long_patience_seconds()};
  participant.silence = {};
  participant.answered = true;
  if (participant.slot != kNone) return;
  std::set<int> taken;
  for (const Participant& other : participants_) {
    if (other.worker.host() == participant.worker.host()) taken.insert(other.slot);
  }
  if (registration.has_slot() && (participant.is_member() || !taken.contains(registration.slot()))) {
    participant.slot = registration.slot();
    return;
  }
  for (participant.slot = 0; taken.contains(participant.slot);) ++participant.slot;
}

void Membership::store_job_config(const std::string& job_config) {
  if (!job_config_.empty() || job_config.empty()) return;
  job_config_ = job_config;
  for (const Participant& participant : participants_) {
    if (!participant.is_member()) welcome(participant);
  }
}

void Membership::welcome(const Participant& participant) {
  proto::ToWorker message;
  proto::Welcome& welcome = *message.mutable_welcome();
  welcome.set_slot(participant.slot);
  welcome.set_neighbours(static_cast<int>(std::ranges::count_if(
      participants_, [&](const Participant& other) { return other.worker.host() == participant.worker.host(); })));
  welcome.set_late(formed());
  welcome.set_terms(job_config_);
  send(*participant.connection, std::move(message));
}

// Each worker gets the rank that it claims if that is free. The rest are ranked host by host.
void Membership::assign_first_ranks() {
  std::set<int> taken;
  std::multimap<std::string, Participant*> unranked;
  for (Participant& participant : participants_) {
    if (participant.claim != kNone && participant.claim < size_ && taken.insert(participant.claim).second) {
      participant.worker.set_rank(participant.claim);
    } else {
      unranked.emplace(participant.worker.host(), &participant);
    }
  }
  int next = 0;
  for (const auto& [host, participant] : unranked) {
    while (taken.contains(next)) ++next;
    participant->worker.set_rank(next++);
  }
}

void Membership::form_first_group() {
  assign_first_ranks();
  std::vector<Participant*> ranks;
  for (Participant& participant : participants_) ranks.push_back(&participant);
  std::ranges::sort(ranks, {}, [](const Participant* participant) { return participant->worker.rank(); });
  const bool all = std::ssize(ranks) == size_;
  form_group(ranks, all ? "" : text("Only ", ranks.size(), " of ", size_, " workers came; the rest may join later."));
}

void Membership::give_up_forming() {
  assign_first_ranks();
  std::vector<int> missing(size_);
  std::iota(missing.begin(), missing.end(), 0);
  std::set<std::string> hosts;
  for (const Participant& participant : participants_) {
    std::erase(missing, participant.worker.rank());
    hosts.insert(participant.worker.host());
  }
  end(make_ending(proto::Ending::MISSING, text(name_ranks(missing), " never registered: ", participants_.size(), " of ",
                                               counted(size_, "worker"), " came (from ", joined(hosts),
                                               "), then none for ", decimal(since_last_registration_.count(), 1),
                                               " s. Start the rest; if they are only slow to start, raise ",
                                               survives() ? "--stall-timeout." : "--timeout.")));
}

}  // namespace lockstep
