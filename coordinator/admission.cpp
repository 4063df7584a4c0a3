// How workers come into a job: at its start, late, or back from a coordinator that is no more.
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

proto::Worker worker_of(const proto::Registration& registration, int rank) {
  proto::Worker worker;
  worker.set_rank(rank);
  worker.set_incarnation(registration.incarnation());
  worker.set_host(registration.host());
  worker.set_pid(registration.pid());
  return worker;
}

// Whether it lists each worker once, by rank, and the one who brings it among them.
bool is_sound(const proto::Group& group, std::uint64_t bearer) {
  std::set<std::uint64_t> seen;
  for (int rank = 0; const proto::Worker& worker : group.workers()) {
    if (worker.rank() != rank++ || !seen.insert(worker.incarnation()).second) return false;
  }
  constexpr std::uint64_t kLastGeneration = std::numeric_limits<std::int64_t>::max();  // Counting on must not wrap.
  return group.generation() > 0 && group.generation() <= kLastGeneration && seen.contains(bearer);
}

}  // namespace

void Membership::admit(ConnectionId connection, const proto::Registration& registration) {
  if (const auto reason = reason_to_refuse(registration)) {
    return refuse(connection, worker_of(registration, kNone), *reason);
  }
  if (ending_) return send(connection, announcing(*ending_));
  since_last_arrival_ = {};
  if (registration.group().generation() > group_.generation()) adopt(registration);
  const bool known = registration.has_group() || find(registration.incarnation()) != nullptr;
  known ? admit_returner(connection, registration) : admit_stranger(connection, registration);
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
  // Where workers come and go, a launcher's rank only suggests an order.
  if (survives() || (!formed() && registration.min_workers() > 0)) return std::nullopt;
  if (registration.has_claim()) {
    const auto& claim = registration.claim();
    if (claim.size() != size_ || claim.rank() < 0 || claim.rank() >= size_) {
      return text("it expects ", counted(size_, "worker"), ", but the worker was launched as rank ", claim.rank(),
                  " of ", claim.size(), ". Make --workers agree with the launcher.");
    }
    const Attendee* const holder = claimant_of(claim.rank());
    if (holder != nullptr && holder->seen.worker.incarnation() != registration.incarnation()) {
      return text(describe(holder->seen.worker), " has already claimed rank ", claim.rank(),
                  ". Give each job its own coordinator.");
    }
  }
  const auto is_it = [&](const Attendee* rank) {
    return rank->seen.worker.incarnation() == registration.incarnation();
  };
  if (formed() && std::ranges::none_of(ranks_, is_it)) {
    return text("its job already has its ", counted(size_, "worker"),
                ". Give each job its own coordinator, or start a job with --min-workers to let workers in later.");
  }
  return std::nullopt;
}

void Membership::refuse(ConnectionId connection, const proto::Worker& worker, const std::string& reason) {
  const std::string refusal = text("the coordinator refused ", describe(worker), ": ", reason);
  log_.warn(refusal);
  send(connection, announcing(make_ending(proto::Ending::REFUSED, refusal)));
}

void Membership::admit_stranger(ConnectionId connection, const proto::Registration& registration) {
  Attendee& attendee = attendees_.emplace_back();
  attendee.seen.worker = worker_of(registration, kNone);
  seat(attendee, connection, registration);
  welcome(attendee);
  if (formed()) {
    log_.info(text(describe(attendee.seen.worker), " registered, and will join when it is ready and there is room."));
    return;
  }
  if (workers_min_workers_ == 0) workers_min_workers_ = std::max(0, registration.min_workers());
  log_.info(text(describe(attendee.seen.worker), " registered: ", attendees_.size(), " of ", size_, "."));
  if (std::ssize(attendees_) == size_) form_first_group();
}

void Membership::admit_returner(ConnectionId connection, const proto::Registration& registration) {
  Attendee* const attendee = find(registration.incarnation());
  proto::ToWorker message;
  if (attendee == nullptr) {
    message.set_dismissal("the job went on without this worker while it was out of touch.");
    return send(connection, std::move(message));
  }
  seat(*attendee, connection, registration);
  hear_terms(registration.terms());
  if (!attendee->is_member()) return welcome(*attendee);
  if (registration.group().generation() == group_.generation()) return;
  *message.mutable_group() = group_;
  send(connection, std::move(message));
}

// Takes up a group that an earlier coordinator formed. Its members have their timeout in which to come back.
void Membership::adopt(const proto::Registration& registration) {
  group_ = registration.group();
  if (terms_.empty()) terms_ = registration.terms();
  workers_min_workers_ = std::max({0, group_.min_workers(), registration.min_workers()});
  for (Attendee* rank : ranks_) rank->seen.worker.set_rank(kNone);
  std::vector<Attendee*> ranks;
  for (const proto::Worker& worker : group_.workers()) {
    Attendee* attendee = find(worker.incarnation());
    if (attendee == nullptr) {
      attendee =
          &attendees_.emplace_back(Attendee{.seen = {worker}, .timeout = Seconds{registration.timeout_seconds()}});
    }
    ranks.push_back(attendee);
  }
  const bool first_news = !formed();
  const std::vector<Attendee*> before = ranks_;
  seat_group(std::move(ranks));
  departures_ = static_cast<int>(std::ranges::count_if(ranks_, &Attendee::left));
  log_.info(text("Took up a job that is under way: group ", group_.generation(), " has ",
                 counted(std::ssize(ranks_), "worker"), "."));

  for (Attendee* stale : before) {
    if (!stale->is_member()) dismiss(*stale, "the job went on without this worker while it was out of touch.");
  }
  proto::ToWorker message;
  *message.mutable_group() = group_;
  send_to_members(std::move(message));  // Some may have missed it.
  if (!first_news) return;
  for (auto next = attendees_.begin(); next != attendees_.end();) {
    const Attendee& early = *next++;
    if (early.is_member()) continue;
    if (survives()) {
      welcome(early);
    } else {
      refuse(*early.connection, early.seen.worker, "its job is under way, and has no --min-workers.");
      forget(early);
    }
  }
}

void Membership::seat(Attendee& attendee, ConnectionId connection, const proto::Registration& registration) {
  if (attendee.connection) connected_.erase(*attendee.connection);
  attendee.connection = connection;
  connected_[connection] = &attendee;
  attendee.claim = registration.has_claim() ? std::max(registration.claim().rank(), 0) : kNone;
  attendee.timeout = Seconds{registration.timeout_seconds()};
  attendee.patience = Seconds{registration.patience_seconds()};
  attendee.long_patience = Seconds{registration.long_patience_seconds()};
  attendee.silence = {};
  attendee.answered = true;
  if (attendee.slot != kNone) return;
  std::set<int> taken;
  for (const Attendee& other : attendees_) {
    if (other.seen.worker.host() == attendee.seen.worker.host()) taken.insert(other.slot);
  }
  if (registration.has_slot() && (attendee.is_member() || !taken.contains(registration.slot()))) {
    attendee.slot = registration.slot();
    return;
  }
  for (attendee.slot = 0; taken.contains(attendee.slot);) ++attendee.slot;
}

void Membership::hear_terms(const std::string& terms) {
  if (!terms_.empty() || terms.empty()) return;
  terms_ = terms;
  for (const Attendee& attendee : attendees_) {
    if (!attendee.is_member()) welcome(attendee);
  }
}

void Membership::welcome(const Attendee& attendee) {
  proto::ToWorker message;
  proto::Welcome& welcome = *message.mutable_welcome();
  welcome.set_slot(attendee.slot);
  welcome.set_neighbours(static_cast<int>(std::ranges::count_if(
      attendees_, [&](const Attendee& other) { return other.seen.worker.host() == attendee.seen.worker.host(); })));
  welcome.set_late(formed());
  welcome.set_terms(terms_);
  send(*attendee.connection, std::move(message));
}

// A claim is met if it can be. Otherwise a host's workers get neighbouring ranks.
void Membership::assign_first_ranks() {
  std::set<int> taken;
  std::multimap<std::string, Attendee*> unranked;
  for (Attendee& attendee : attendees_) {
    if (attendee.claim != kNone && attendee.claim < size_ && taken.insert(attendee.claim).second) {
      attendee.seen.worker.set_rank(attendee.claim);
    } else {
      unranked.emplace(attendee.seen.worker.host(), &attendee);
    }
  }
  int next = 0;
  for (const auto& [host, attendee] : unranked) {
    while (taken.contains(next)) ++next;
    attendee->seen.worker.set_rank(next++);
  }
}

void Membership::form_first_group() {
  assign_first_ranks();
  std::vector<Attendee*> ranks;
  for (Attendee& attendee : attendees_) ranks.push_back(&attendee);
  std::ranges::sort(ranks, {}, [](const Attendee* attendee) { return attendee->seen.worker.rank(); });
  const bool all = std::ssize(ranks) == size_;
  form_group(ranks, all ? "" : text("Only ", ranks.size(), " of ", size_, " workers came; the rest may join later."));
}

void Membership::give_up_forming() {
  assign_first_ranks();
  std::vector<int> missing(size_);
  std::iota(missing.begin(), missing.end(), 0);
  std::set<std::string> hosts;
  for (const Attendee& attendee : attendees_) {
    std::erase(missing, attendee.seen.worker.rank());
    hosts.insert(attendee.seen.worker.host());
  }
  end(make_ending(proto::Ending::MISSING,
                  text(name_ranks(missing), " never registered: ", attendees_.size(), " of ", counted(size_, "worker"),
                       " came (from ", joined(hosts), "), then none for ", decimal(since_last_arrival_.count(), 1),
                       " s. Start the rest; if they are only slow to start, raise ",
                       survives() ? "--stall-timeout." : "--timeout.")));
}

}  // namespace lockstep
