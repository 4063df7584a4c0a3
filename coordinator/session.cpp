#include "coordinator/session.h"

#include <unistd.h>

#include <algorithm>
#include <random>
#include <utility>

#include "base/text.h"
#include "coordinator/ticker.h"
#include "coordinator/token.h"

namespace lockstep {
namespace {

constexpr Seconds kLongestHeartbeatPeriod{0.5};
constexpr int kHeartbeatsPerTimeout = 5;
constexpr Seconds kShortestDial{0.3};
constexpr Seconds kLongestDial{2};
constexpr Seconds kWaitForOldCall{0.5};
constexpr std::size_t kMostEvents = 200;

std::uint64_t random_incarnation() {
  std::random_device device;
  return std::uniform_int_distribution<std::uint64_t>{1}(device);
}

}  // namespace

// One stream to the coordinator. Its events are ignored once another has replaced it.
class Session::Call final : public CoordinatorStream::Listener {
 public:
  Call(Session& owner, Seconds wait, Log& log)
      : owner_(owner), stream_(owner.options.addresses, wait, log, owner.options.tls) {}

  CoordinatorStream& stream() { return stream_; }

 private:
  template <class Event>
  void pass_on(const Event& event) {
    const Lock lock{owner_.mutex};
    if (owner_.call_.get() == this && owner_.open_) event();
  }

  void on_message(const proto::ToWorker& message) override {
    pass_on([&] { owner_.on_message(message); });
  }
  void on_tick(Seconds elapsed) override {
    pass_on([&] { owner_.on_tick(elapsed); });
  }
  void on_closed(bool token_refused) override {
    pass_on([&] { owner_.on_closed(token_refused); });
  }

  Session& owner_;
  CoordinatorStream stream_;
};

Session::Session(ClientOptions chosen, Log& log)
    : options(std::move(chosen)), log_(log), incarnation_(random_incarnation()) {
  auto first = std::make_unique<Call>(*this, options.policy.timeouts.start, log);
  const Lock lock{mutex};
  first = switch_to(std::move(first));
  monitor_ = std::jthread{[this](const std::stop_token& stop) { monitor(stop); }};
}

Session::~Session() {
  monitor_ = {};
  Lock lock{mutex};
  const std::unique_ptr<Call> last = std::move(call_);
  lock.unlock();  // Its thread may be waiting for the mutex.
}

std::unique_ptr<Session::Call> Session::switch_to(std::unique_ptr<Call> call) {
  call_.swap(call);
  if (std::exchange(open_, true)) ++calls_lost;
  silence_ = {};
  address = call_->stream().address();
  call_->stream().open(options.token, registration(), *call_);
  send_heartbeat();
  if (pending_request_) send(*pending_request_);
  return call;
}

proto::FromWorker Session::registration() const {
  proto::FromWorker message;
  proto::Registration& registration = *message.mutable_registration();
  registration.set_version(proto::VERSION_CURRENT);
  registration.set_host(options.host);
  registration.set_pid(::getpid());
  registration.set_incarnation(incarnation_);
  registration.set_timeout_seconds(options.policy.timeouts.silence.count());
  registration.set_patience_seconds(options.policy.timeouts.start.count());
  registration.set_long_patience_seconds(options.policy.timeouts.stall.count());
  registration.set_min_workers(options.policy.min_workers);
  if (options.claim) {
    registration.mutable_claim()->set_rank(options.claim->rank);
    registration.mutable_claim()->set_size(options.claim->size);
  }
  if (has_slot_) registration.set_slot(admission.slot);
  if (offered.generation() > 0) {
    *registration.mutable_group() = offered;
    registration.set_terms(admission.job_config);
  }
  return message;
}

void Session::send(proto::FromWorker message) {
  message.set_generation(id.generation);
  if (open_) call_->stream().send(std::move(message));
}

void Session::send_heartbeat(bool answers_roll_call) {
  since_heartbeat_ = {};
  proto::FromWorker message;
  proto::Heartbeat& heartbeat = *message.mutable_heartbeat();
  heartbeat.mutable_progress()->set_step(step);
  heartbeat.mutable_progress()->set_phase(phase);
  heartbeat.set_timeout_seconds(options.policy.timeouts.silence.count());
  heartbeat.set_min_workers(options.policy.min_workers);
  heartbeat.set_answers_roll_call(answers_roll_call);
  send(std::move(message));
}

void Session::send_until_regroup(proto::FromWorker message) {
  pending_request_ = std::move(message);
  send(*pending_request_);
}

void Session::move_to_offered_group() {
  id = {offered.job(), offered.generation()};
  rank = std::ranges::find(offered.workers(), incarnation_, &proto::Worker::incarnation)->rank();
  size = offered.workers_size();
  last_abort_ = std::exchange(abort, std::make_unique<AbortSignal>());
  gathered.reset();
  pending_request_.reset();
  since_group_ended_.reset();
  dismissal.clear();
  outside = knows_group_ended = newcomer_waits = false;
  since_progress.lap();
}

bool Session::is_blamed() const {
  return ending && std::ranges::count(ending->at_fault(), incarnation_, &proto::Worker::incarnation) > 0;
}

std::string Session::coordinator() const {
  const bool hosted = options.place == CoordinatorPlace::kRankZero;
  if (hosted && rank_zero) return text(describe(rank_zero->worker), ", which hosts the coordinator,");
  return text(hosted ? "rank 0's" : "the", " coordinator at ", address.spelled());
}

void Session::monitor(const std::stop_token& stop) {
  Lock lock{mutex};
  Seconds wait = kShortestDial;
  const auto must_dial = [this] { return unreachable_ && !ending; };
  while (changed.wait(lock, stop, [&] { return must_dial() || (since_group_ended_ && !knows_group_ended); }) &&
         !stop.stop_requested()) {
    if (must_dial()) {
      redial(lock, stop, wait);
      wait = std::min(2 * wait, kLongestDial);
    }
    changed.wait_for(lock, stop, Ticker::kPeriod, [] { return false; });
    if (must_dial()) {
      check_coordinator_timeout();
    } else {
      wait = kShortestDial;
    }
    check_for_stuck_worker(lock);
  }
}

void Session::redial(Lock& lock, const std::stop_token& stop, Seconds wait) {
  if (open_ && silence_ < options.policy.timeouts.silence) return;  // The last new call may still be answered.
  std::unique_ptr<Call> call;
  lock.unlock();
  try {
    SilentLog quiet;
    call = std::make_unique<Call>(*this, wait, quiet);
  } catch (const GroupError&) {  // NOLINT(bugprone-empty-catch): it is tried again.
  }
  lock.lock();
  // A coordinator that was only frozen still has the old call, and would take its closing for this worker's death. So
  // give it a moment to answer there.
  if (call && open_) changed.wait_for(lock, stop, kWaitForOldCall, [this] { return !unreachable_; });
  if (call && unreachable_ && !ending) call = switch_to(std::move(call));
  lock.unlock();
  call.reset();
  lock.lock();
}

// Training needs no coordinator, so its absence ends the job only if this rank is also making no progress: a peer may
// be lost, and nobody is left to say so.
void Session::check_coordinator_timeout() {
  const double timeout = options.policy.timeouts.silence.count();
  const double long_enough =
      knows_group_ended || is_wait_for_peers(phase) ? timeout : options.policy.timeouts.stall.count();
  if (unreachable_->seconds() <= timeout || since_progress.seconds() <= long_enough) return;
  on_ending(make_ending(proto::Ending::SILENT,
                        text(coordinator(), " has been out of reach for ", decimal(unreachable_->seconds(), 1),
                             " s, and the job cannot go on without it. Either it is gone, or this host is cut off.")));
}

void Session::check_for_stuck_worker(Lock& lock) {
  if (!since_group_ended_ || knows_group_ended) return;
  const Timeouts& timeouts = options.policy.timeouts;
  const Seconds grace = is_blamed() || !dismissal.empty() ? timeouts.silence : timeouts.stall + timeouts.silence;
  if (since_group_ended_->seconds() <= grace.count() || since_progress.seconds() <= timeouts.stall.count()) return;
  since_group_ended_.reset();
  const auto on_stuck = options.policy.on_stuck;
  const std::string explanation = ending ? ending->explanation() : dismissal.empty() ? offered.reason() : dismissal;
  lock.unlock();
  if (on_stuck) on_stuck(explanation);
  lock.lock();
}

void Session::on_message(const proto::ToWorker& message) {
  silence_ = {};
  if (std::exchange(unreachable_, std::nullopt) && !outside && rank == 0 && !ending) {
    log_.info(text(coordinator(), " is back."));
  }
  if (message.has_pulse()) {
    const proto::Pulse& pulse = message.pulse();
    newcomer_waits = pulse.newcomer_waits() && message.generation() == id.generation;
    if (rank_zero && pulse.has_rank_zero()) rank_zero->progress = pulse.rank_zero();
    if (ending && !pulse.has_rank_zero()) rank_zero.reset();
  }
  if (ending) return changed.notify_all();
  if (message.has_welcome()) {
    const proto::Welcome& welcome = message.welcome();
    if (keeps_slot && welcome.slot() != admission.slot) {
      return on_ending(make_ending(proto::Ending::REFUSED, "another worker has taken this one's place, and its GPU."));
    }
    admission = {welcome.slot(), welcome.neighbours(), welcome.terms()};
    has_slot_ = true;
    outside = outside || welcome.late();
  }
  if (message.has_group()) on_group(message.group());
  if (message.has_roll_call()) send_heartbeat(/*answers_roll_call=*/true);
  if (message.has_gathered() && message.generation() == id.generation) {
    gathered.emplace(message.gathered().contributions().begin(), message.gathered().contributions().end());
  }
  if (message.has_dismissal()) on_dismissal(message.dismissal());
  if (message.has_ending()) on_ending(message.ending());
  changed.notify_all();
}

void Session::on_tick(Seconds elapsed) {
  const Seconds timeout = options.policy.timeouts.silence;
  since_heartbeat_ += elapsed;
  silence_ += elapsed;
  if (since_heartbeat_ >= std::min(kLongestHeartbeatPeriod, timeout / kHeartbeatsPerTimeout)) send_heartbeat();
  if (silence_ <= timeout || unreachable_) return;
  const std::string silent = text(coordinator(), " has been silent for ", decimal(silence_.count(), 1), " s");
  if (options.place == CoordinatorPlace::kStandalone && !ending) {
    if (rank == 0 && !outside) log_.warn(silent + ". Training goes on, but until it is back a lost worker stops it.");
    unreachable_.emplace();
    return changed.notify_all();
  }
  const bool hosted = options.place == CoordinatorPlace::kRankZero && rank_zero;
  open_ = false;
  on_ending(make_ending(proto::Ending::SILENT,
                        hosted
                            ? explain_silence(coordinator(), rank_zero->progress, silence_)
                            : silent + ". It is frozen or cut off; if its host is only overloaded, raise --timeout."));
}

void Session::on_closed(bool token_refused) {
  open_ = false;
  ++calls_lost;
  if (token_refused) {
    on_ending(make_ending(proto::Ending::REFUSED,
                          text(coordinator(), " refused this worker's token. Set ", kTokenVariable,
                               " or --token-file as for the coordinator; if you have, the port is another job's.")));
  } else if (options.place == CoordinatorPlace::kStandalone) {
    if (!unreachable_ && !ending && rank == 0 && size > 0 && !outside) {
      log_.warn(text(coordinator(), " is gone. Training goes on, but until it is back a lost worker stops it."));
    }
    if (!unreachable_) unreachable_.emplace();
  } else if (options.place == CoordinatorPlace::kRankZero && rank_zero) {
    on_ending(make_ending(proto::Ending::DIED, explain_death(coordinator(), rank_zero->progress)));
  } else {
    on_ending(make_ending(proto::Ending::DIED, text(coordinator(), " is gone. Read its output.")));
  }
  changed.notify_all();
}

void Session::on_group(const proto::Group& group) {
  if (group.generation() <= offered.generation()) return;
  if (std::ranges::count(group.workers(), incarnation_, &proto::Worker::incarnation) == 0) return;
  offered = group;
  rank_zero = WorkerPosition{group.workers(0)};
  note_event(text(group.reason(), group.reason().empty() ? "" : " ", "Group ", group.generation(), " has ",
                  counted(group.workers_size(), "worker"), "."));
  if (size > 0) break_group(group.reason());
}

void Session::on_dismissal(const std::string& explanation) {
  if (offered.generation() > 0) {
    dismissal = explanation;
    outside = true;
    pending_request_.reset();
    break_group(explanation);
  }
  offered.Clear();
  incarnation_ = random_incarnation();
  open_ = false;
  ++calls_lost;
  unreachable_.emplace();
}

void Session::on_ending(proto::Ending its_ending) {
  if (ending) return;
  ending = std::move(its_ending);
  if (ending->cause() != proto::Ending::FINISHED) note_event(ending->explanation());
  break_group(ending->explanation());
  changed.notify_all();
}

void Session::break_group(const std::string& explanation) {
  abort->raise(explanation);
  if (!since_group_ended_) since_group_ended_.emplace();
}

void Session::note_event(const std::string& event) {
  if (events.size() == kMostEvents) events.pop_front();
  events.push_back(event);
}

}  // namespace lockstep
