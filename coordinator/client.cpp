#include "coordinator/client.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "coordinator/session.h"
#include "coordinator/ticker.h"

namespace lockstep {
namespace {

using Lock = Session::Lock;

constexpr Seconds kWaitForReceipt{1};
constexpr Seconds kQuietWaitForAnswer{5};
constexpr std::size_t kLongestReason = 8192;
constexpr std::size_t kLongestReport = 1 << 20;

[[noreturn]] void throw_ending(const proto::Ending& ending) {
  if (ending.cause() == proto::Ending::REFUSED) throw InputError{ending.explanation()};
  throw GroupError{ending.explanation()};
}

proto::FromWorker readiness() {
  proto::FromWorker message;
  message.mutable_ready();
  return message;
}

GroupChange change_at_job_end(const Session& state) {
  const proto::Ending& ending = *state.ending;
  if (ending.cause() == proto::Ending::FINISHED) {
    return {GroupChange::Kind::kConcluded, ending.explanation(), static_cast<ExitStatus>(ending.status())};
  }
  return {state.outside || state.is_blamed() ? GroupChange::Kind::kEvicted : GroupChange::Kind::kStranded,
          ending.explanation()};
}

GroupChange enter_offered_group(Session& state) {
  state.move_to_offered_group();
  return {GroupChange::Kind::kRegrouped, state.offered.reason()};
}

void exit_alone(Session& state, proto::FromWorker last_message, const std::string& why) {
  Lock lock{state.mutex};
  state.knows_group_ended = true;
  state.abort->raise(why);
  if (state.ending || !state.is_connected()) return;
  state.send_heartbeat();
  state.send(std::move(last_message));
  state.changed.wait_for(lock, kWaitForReceipt, [&] { return state.ending || !state.is_connected(); });
  if (!state.ending) state.ending = make_ending(proto::Ending::FAILED, why);
}

}  // namespace

CoordinatorClient::CoordinatorClient(const ClientOptions& options, Log& log)
    : session_(std::make_unique<Session>(options, log)) {
  Session& state = *session_;
  Lock lock{state.mutex};
  state.knows_group_ended = true;
  const auto answered = [&] { return state.group_is_over(); };
  if (!state.changed.wait_for(lock, kQuietWaitForAnswer, answered)) {
    if (!options.claim || options.claim->rank == 0) log.info("waiting for the other workers to register.");
    // No timeout here: the coordinator times out missing workers, and the session times out a silent coordinator.
    state.changed.wait(lock, answered);
  }
  state.knows_group_ended = false;
  if (state.offered.generation() > 0) {
    state.move_to_offered_group();
    if (state.ending) state.abort->raise(state.ending->explanation());
  } else if (state.ending) {
    throw_ending(*state.ending);
  }
}

CoordinatorClient::~CoordinatorClient() { fail("it quit before the job's end. Read its output."); }

int CoordinatorClient::rank() const { return session_->rank; }
int CoordinatorClient::size() const { return session_->size; }
GroupId CoordinatorClient::group() const { return session_->id; }
const AbortSignal& CoordinatorClient::abort_signal() const { return *session_->abort; }

Address CoordinatorClient::address() const {
  const Lock lock{session_->mutex};
  return session_->address;
}

bool CoordinatorClient::lost_a_process() const {
  const Lock lock{session_->mutex};
  const auto& ending = session_->ending;
  return ending && ending->cause() != proto::Ending::FINISHED && ending->cause() != proto::Ending::FAILED;
}

bool CoordinatorClient::survives() const {
  const Lock lock{session_->mutex};
  return session_->outside || session_->offered.min_workers() > 0 || session_->options.policy.min_workers > 0;
}

int CoordinatorClient::min_workers() const {
  const Lock lock{session_->mutex};
  return std::max(session_->offered.min_workers(), session_->options.policy.min_workers);
}

bool CoordinatorClient::is_connected() const {
  const Lock lock{session_->mutex};
  return session_->is_connected();
}

bool CoordinatorClient::is_outside() const {
  const Lock lock{session_->mutex};
  return session_->outside;
}

bool CoordinatorClient::newcomer_waits() const {
  const Lock lock{session_->mutex};
  return session_->newcomer_waits && session_->is_connected();
}

Admission CoordinatorClient::admission() const {
  const Lock lock{session_->mutex};
  return session_->admission;
}

std::vector<std::string> CoordinatorClient::events() const {
  const Lock lock{session_->mutex};
  return {session_->events.begin(), session_->events.end()};
}

std::vector<std::string> CoordinatorClient::all_gather(const std::string& mine) {
  Session& state = *session_;
  Lock lock{state.mutex};
  const Seconds wait = state.options.policy.timeouts.stall;
  const Deadline deadline = Deadline::after(wait);
  state.changed.wait_until(lock, deadline.when(), [&] { return state.is_connected() || state.group_is_over(); });
  proto::FromWorker message;
  message.set_contribution(mine);
  state.send(std::move(message));
  const std::uint64_t calls_lost = state.calls_lost;
  const bool in_time = state.changed.wait_until(
      lock, deadline.when(), [&] { return state.gathered || state.group_is_over() || state.calls_lost != calls_lost; });
  // Return a result even if the job has ended since, so that all ranks draw the same conclusion from it.
  if (state.gathered) return *std::exchange(state.gathered, std::nullopt);
  if (state.ending) throw_ending(*state.ending);
  state.abort->throw_if_raised();
  if (in_time) throw GroupError{text(state.coordinator(), " went away while the ranks were meeting.")};
  throw GroupError{text("not all ranks came to meet within ", wait.count(), " s.")};
}

std::string CoordinatorClient::broadcast(const std::string& rank_zeros) {
  return all_gather(rank() == 0 ? rank_zeros : "").front();
}

void CoordinatorClient::set_policy(const WorkerPolicy& policy) {
  const Lock lock{session_->mutex};
  session_->options.policy = policy;
  session_->send_heartbeat();
}

void CoordinatorClient::set_progress(std::int64_t step, const char* phase) {
  Session& state = *session_;
  const Lock lock{state.mutex};
  const bool first = *state.phase == '\0';
  state.step = step;
  state.phase = phase;
  state.since_progress.lap();
  if (first) state.send_heartbeat();  // Send it now, or a crash in the first step would be blamed on the start-up.
}

void CoordinatorClient::keep_slot() {
  const Lock lock{session_->mutex};
  session_->keeps_slot = true;
}

std::string CoordinatorClient::await_job_config(const std::function<bool()>& give_up) {
  Session& state = *session_;
  Lock lock{state.mutex};
  // A restarted coordinator that has none of the old members may put this worker into a first group instead.
  while (state.admission.job_config.empty() && !state.ending && state.offered.generation() == 0 && !give_up()) {
    state.changed.wait_for(lock, Ticker::kPeriod);
  }
  return state.admission.job_config;
}

void CoordinatorClient::set_job_config(const std::string& job_config) {
  const Lock lock{session_->mutex};
  session_->admission.job_config = job_config;
  proto::FromWorker message;
  message.set_terms(job_config);
  if (session_->rank == 0) session_->send(std::move(message));
}

void CoordinatorClient::publish(const std::string& report) {
  const Lock lock{session_->mutex};
  proto::FromWorker message;
  message.set_report(report);
  if (report.size() <= kLongestReport && session_->is_connected()) session_->send(std::move(message));
}

void CoordinatorClient::quit_group(const std::optional<std::string>& error) {
  Session& state = *session_;
  const Lock lock{state.mutex};
  state.abort->raise(error.value_or("the group is making room for a newcomer"));
  if (state.group_is_over()) return;
  if (!error) return state.send_until_regroup(readiness());
  proto::FromWorker message;
  message.mutable_trouble()->set_error(error->substr(0, kLongestReason));
  // Half the timeout is enough, as the thread that sends buckets may have begun to wait a phase earlier.
  message.mutable_trouble()->set_stalled(Seconds{state.since_progress.seconds()} >=
                                         state.options.policy.timeouts.stall / 2);
  state.send_until_regroup(std::move(message));
}

// The wait needs no timeout: the coordinator answers when its failure check ends, and the session times out a
// coordinator that is away.
GroupChange CoordinatorClient::regroup() {
  Session& state = *session_;
  Lock lock{state.mutex};
  state.knows_group_ended = true;  // Not set earlier, as tearing the group down may itself get stuck.
  state.since_progress.lap();      // The timeout for an absent coordinator counts from now, when it is needed.
  state.changed.wait(lock, [&] { return state.group_is_over(); });
  if (state.ending) return change_at_job_end(state);
  return state.outside ? GroupChange{GroupChange::Kind::kDismissed, state.dismissal} : enter_offered_group(state);
}

GroupChange CoordinatorClient::enter(const std::function<bool()>& give_up) {
  Session& state = *session_;
  Lock lock{state.mutex};
  state.knows_group_ended = true;
  while (!state.ending && state.offered.generation() == 0) {
    if (give_up()) return {GroupChange::Kind::kEvicted, "a signal asked this worker to stop before it had joined."};
    if (state.is_connected()) state.send(readiness());  // Repeated, as a restarted coordinator has not seen it.
    state.changed.wait_for(lock, Ticker::kPeriod, [&] { return state.ending || state.offered.generation() > 0; });
  }
  return state.ending ? change_at_job_end(state) : enter_offered_group(state);
}

// The job's end is agreed and on disk, so later errors are ignored.
void CoordinatorClient::leave(ExitStatus status) {
  Session& state = *session_;
  Lock lock{state.mutex};
  state.phase = "leaving";
  state.knows_group_ended = true;
  proto::FromWorker message;
  message.mutable_leave()->set_status(status);
  state.send_until_regroup(message);
  state.changed.wait_for(lock, kWaitForReceipt, [&] { return state.ending || state.outside || state.is_connected(); });
  state.changed.wait_for(lock, state.options.policy.timeouts.stall,
                         [&] { return state.ending || state.outside || !state.is_connected(); });
  if (!state.ending) state.ending = make_ending(proto::Ending::FINISHED, "this worker has left.");
}

void CoordinatorClient::fail(const std::string& why) {
  proto::FromWorker message;
  message.set_failure(why.substr(0, kLongestReason));
  exit_alone(*session_, std::move(message), why);
}

void CoordinatorClient::withdraw() {
  proto::FromWorker message;
  message.mutable_withdrawal();
  exit_alone(*session_, std::move(message), "this worker has left.");
}

void CoordinatorClient::wait_for_rank_zero() {
  Session& state = *session_;
  Lock lock{state.mutex};
  if (state.rank == 0 || !state.ending || state.is_blamed()) return;
  const auto gone = [&] { return !state.is_connected() || !state.rank_zero; };
  const auto saves = [&] { return !gone() && state.rank_zero->progress.phase() == "saving"; };
  const Timeouts& timeouts = state.options.policy.timeouts;
  state.send_heartbeat();
  state.changed.wait_for(lock, timeouts.silence, gone);
  state.changed.wait_for(lock, timeouts.stall, [&] { return !saves(); });
}

}  // namespace lockstep
