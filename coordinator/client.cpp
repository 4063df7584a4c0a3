#include "coordinator/client.h"

#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <utility>

#include "base/text.h"
#include "coordinator/explanations.h"
#include "coordinator/membership.h"
#include "coordinator/stream.h"
#include "coordinator/token.h"

namespace lockstep {
namespace {

constexpr Seconds kLongestBeat{0.5};
constexpr int kBeatsPerTimeout = 5;
constexpr Seconds kWaitForReceipt{1};
constexpr Seconds kQuietWait{5};
constexpr std::size_t kLongestReason = 8192;

proto::FromWorker registration_of(const ClientOptions& options) {
  proto::FromWorker message;
  proto::Registration& registration = *message.mutable_registration();
  registration.set_version(proto::VERSION_CURRENT);
  registration.set_host(options.host);
  registration.set_pid(::getpid());
  registration.set_timeout_seconds(options.timeouts.silence.count());
  registration.set_patience_seconds(options.timeouts.start.count());
  if (options.claim) {
    registration.mutable_claim()->set_rank(options.claim->rank);
    registration.mutable_claim()->set_size(options.claim->size);
  }
  return message;
}

}  // namespace

class CoordinatorClient::State final : public CoordinatorStream::Listener {
 public:
  using Lock = std::unique_lock<std::mutex>;

  State(const ClientOptions& options, Log& log)
      : timeouts(options.timeouts),
        hosted_by_rank_zero(options.hosted_by_rank_zero),
        stream(options.addresses, options.timeouts.start, log) {
    stream.open(options.token, registration_of(options), *this);
  }

  void send(proto::FromWorker message) {
    message.set_generation(generation);
    stream.send(std::move(message));
  }

  void beat(bool answers_roll_call = false) {
    since_beat = {};
    proto::FromWorker message;
    proto::Heartbeat& heartbeat = *message.mutable_heartbeat();
    heartbeat.mutable_progress()->set_step(step);
    heartbeat.mutable_progress()->set_phase(phase);
    heartbeat.set_timeout_seconds(timeouts.silence.count());
    heartbeat.set_answers_roll_call(answers_roll_call);
    send(std::move(message));
  }

  bool wait_for_ending(Lock& lock, Seconds wait) {
    return changed.wait_for(lock, wait, [&] { return ending.has_value(); });
  }

  [[noreturn]] void throw_ending() const {
    if (ending->cause() == proto::Ending::REFUSED) throw InputError{ending->explanation()};
    throw GroupError{ending->explanation()};
  }

  std::mutex mutex;
  std::condition_variable changed;
  AbortSignal abort;
  Timeouts timeouts;
  bool hosted_by_rank_zero;

  std::int64_t step = 0;
  const char* phase = "";
  Seconds since_beat{};
  Seconds silence{};

  std::uint64_t incarnation = 0;
  std::uint64_t generation = 0;
  int rank = 0;
  int size = 0;
  Sighting rank_zero;
  std::optional<std::vector<std::string>> gathered;
  std::optional<proto::Ending> ending;

  CoordinatorStream stream;  // Last, so that its thread stops first.

 private:
  void on_message(const proto::ToWorker& message) override {
    const Lock lock{mutex};
    silence = {};
    if (ending) return;
    if (message.has_incarnation()) incarnation = message.incarnation();
    if (message.has_group()) join(message.group(), message.generation());
    if (message.has_pulse()) rank_zero.progress = message.pulse().rank_zero();
    if (message.has_roll_call()) beat(/*answers_roll_call=*/true);
    if (message.has_gathered()) {
      const auto& contributions = message.gathered().contributions();
      gathered.emplace(contributions.begin(), contributions.end());
    }
    if (message.has_ending()) end(message.ending().cause(), message.ending().explanation());
    changed.notify_all();
  }

  void on_tick(Seconds elapsed) override {
    const Lock lock{mutex};
    if (ending) return;
    since_beat += elapsed;
    silence += elapsed;
    if (since_beat >= std::min(kLongestBeat, timeouts.silence / kBeatsPerTimeout)) beat();
    if (silence <= timeouts.silence) return;
    end(proto::Ending::SILENT,
        knows_the_host() ? explain_silence(coordinator(), rank_zero.progress, silence)
                         : text(coordinator(), " has been silent for ", decimal(silence.count(), 1),
                                " s. It is frozen or cut off; if its host is only overloaded, raise --timeout."));
  }

  void on_closed(bool token_refused) override {
    const Lock lock{mutex};
    if (ending) return;
    if (token_refused) {
      end(proto::Ending::REFUSED, text(coordinator(), " refused this worker's token. Set ", kTokenVariable,
                                       " as it is set for the coordinator; if it is, the port is another job's."));
    } else if (knows_the_host()) {
      end(proto::Ending::DIED, explain_death(coordinator(), rank_zero.progress));
    } else {
      end(proto::Ending::DIED, text(coordinator(), " is gone. Read its output, then start the job again."));
    }
  }

  void join(const proto::Group& group, std::uint64_t its_generation) {
    const auto me = std::ranges::find(group.workers(), incarnation, &proto::Worker::incarnation);
    if (me == group.workers().end()) return;
    generation = its_generation;
    rank = me->rank();
    size = group.workers_size();
    rank_zero.worker = group.workers(0);
  }

  void end(proto::Ending::Cause cause, const std::string& explanation) {
    ending.emplace();
    ending->set_cause(cause);
    ending->set_explanation(explanation);
    if (cause != proto::Ending::FINISHED) abort.raise(explanation);
    stream.hang_up();
    changed.notify_all();
  }

  [[nodiscard]] bool knows_the_host() const { return hosted_by_rank_zero && size > 0; }

  [[nodiscard]] std::string coordinator() const {
    if (knows_the_host()) return text(describe(rank_zero.worker), ", which hosts the coordinator,");
    return text(hosted_by_rank_zero ? "rank 0's" : "the", " coordinator at ", stream.address().spelled());
  }
};

CoordinatorClient::CoordinatorClient(const ClientOptions& options, Log& log)
    : state_(std::make_unique<State>(options, log)) {
  State::Lock lock{state_->mutex};
  const auto answered = [&] { return state_->size > 0 || state_->ending; };
  if (!state_->changed.wait_for(lock, kQuietWait, answered)) {
    if (!options.claim || options.claim->rank == 0) log.info("waiting for the other workers to register.");
    state_->changed.wait(lock, answered);  // The coordinator keeps the deadline, and its own silence has one.
  }
  if (state_->size == 0) state_->throw_ending();
}

CoordinatorClient::~CoordinatorClient() { fail("it quit before the job's end. Read its output."); }

int CoordinatorClient::rank() const { return state_->rank; }
int CoordinatorClient::size() const { return state_->size; }
const Address& CoordinatorClient::address() const { return state_->stream.address(); }
const AbortSignal& CoordinatorClient::abort_signal() const { return state_->abort; }

bool CoordinatorClient::lost_a_process() const {
  const State::Lock lock{state_->mutex};
  const auto& ending = state_->ending;
  return ending && ending->cause() != proto::Ending::FINISHED && ending->cause() != proto::Ending::FAILED;
}

std::vector<std::string> CoordinatorClient::all_gather(const std::string& mine) {
  State::Lock lock{state_->mutex};
  proto::FromWorker message;
  message.set_contribution(mine);
  state_->send(std::move(message));
  const Seconds wait = state_->timeouts.stall;
  state_->changed.wait_for(lock, wait, [&] { return state_->gathered || state_->ending; });
  // A result counts even if the job has ended since, so that all ranks draw the same conclusion from it.
  if (state_->gathered) return *std::exchange(state_->gathered, std::nullopt);
  if (state_->ending) state_->throw_ending();
  throw GroupError{text("not all ranks took part in the start-up within ", wait.count(), " s.")};
}

std::string CoordinatorClient::broadcast(const std::string& rank_zeros) {
  return all_gather(rank() == 0 ? rank_zeros : "").front();
}

void CoordinatorClient::set_timeouts(const Timeouts& timeouts) {
  const State::Lock lock{state_->mutex};
  state_->timeouts = timeouts;
  state_->silence = {};
  state_->beat();
}

void CoordinatorClient::set_progress(std::int64_t step, const char* phase) {
  const State::Lock lock{state_->mutex};
  const bool first = *state_->phase == '\0';
  state_->step = step;
  state_->phase = phase;
  if (first) state_->beat();  // Or a crash in the first step would be blamed on the start-up.
}

void CoordinatorClient::leave() {
  State::Lock lock{state_->mutex};
  state_->phase = "leaving";
  proto::FromWorker message;
  message.mutable_leave();
  state_->send(std::move(message));
  const Seconds wait = state_->timeouts.stall;
  if (!state_->wait_for_ending(lock, wait)) {
    throw GroupError{text("not all ranks reached the job's end within ", wait.count(), " s.")};
  }
  if (state_->ending->cause() != proto::Ending::FINISHED) state_->throw_ending();
}

void CoordinatorClient::fail(const std::string& why) {
  State::Lock lock{state_->mutex};
  if (state_->ending) return;
  state_->beat();
  proto::FromWorker message;
  message.set_failure(why.substr(0, kLongestReason));
  state_->send(std::move(message));
  state_->wait_for_ending(lock, kWaitForReceipt);
}

std::string CoordinatorClient::explain(const std::string& error) {
  State::Lock lock{state_->mutex};
  proto::FromWorker message;
  message.set_trouble(error.substr(0, kLongestReason));
  state_->send(std::move(message));
  if (state_->wait_for_ending(lock, Membership::kLongestInquiry + kWaitForReceipt)) {
    return state_->ending->cause() == proto::Ending::FINISHED ? error : state_->ending->explanation();
  }
  return text(error, " The coordinator at ", address().spelled(), state_->hosted_by_rank_zero ? ", in rank 0," : "",
              " does not answer either.");
}

}  // namespace lockstep
