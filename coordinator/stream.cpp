#include "coordinator/stream.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "base/error.h"
#include "base/text.h"
#include "coordinator/ticker.h"
#include "coordinator/token.h"
#include "proto/coordinator.grpc.pb.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;

constexpr Seconds kRedialPause{0.2};
constexpr Seconds kQuietWait{2};

gpr_timespec in(Clock::duration wait) {
  return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                      gpr_time_from_nanos(std::chrono::nanoseconds{wait}.count(), GPR_TIMESPAN));
}

std::shared_ptr<grpc::Channel> make_channel(const Address& address, const Tls& tls) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);  // Or a new channel would inherit an old one's backoff.
  arguments.SetMaxReceiveMessageSize(-1);                   // An all-gather's result grows with the job.
  if (!tls.expected_name.empty()) arguments.SetSslTargetNameOverride(tls.expected_name);
  const auto credentials = tls.enabled() ? grpc::SslCredentials({tls.authority, tls.key, tls.certificate})
                                         : grpc::InsecureChannelCredentials();
  return grpc::CreateCustomChannel("dns:///" + address.spelled(), credentials, arguments);
}

struct Attempt {
  Address address;
  Tls tls;
  std::shared_ptr<grpc::Channel> channel = make_channel(address, tls);
  Deadline redial = Deadline::after(kRedialPause);

  // A failed channel is replaced, as gRPC would back off for up to two minutes before it looked the name up again.
  bool connects() {
    const grpc_connectivity_state state = channel->GetState(/*try_to_connect=*/true);
    if (state == GRPC_CHANNEL_READY) return true;
    channel->WaitForStateChange(state, in(20ms));
    if (state == GRPC_CHANNEL_TRANSIENT_FAILURE && redial.passed()) *this = Attempt{address, tls};
    return false;
  }
};

Attempt dial(std::span<const Address> candidates, Seconds wait, Log& log, const Tls& tls) {
  std::vector<Attempt> attempts;
  std::vector<std::string> names;
  for (const Address& address : candidates) {
    attempts.push_back({address, tls});
    names.push_back(address.spelled());
  }
  const Stopwatch waited;
  for (bool quiet = true; waited.seconds() < wait.count();) {
    for (Attempt& attempt : attempts) {
      if (attempt.connects()) return attempt;
    }
    if (quiet && waited.seconds() > kQuietWait.count()) {
      quiet = false;
      log.info(text("waiting up to ", wait.count(), " s for the coordinator at ", joined(names, " or "), "."));
    }
  }
  throw GroupError{text("no coordinator answered at ", joined(names, " or "), " within ", wait.count(),
                        " s. Check that it runs and that this host can reach it; if it starts late, raise --timeout.",
                        tls.enabled() ? " Check too that it uses TLS, that --tls-ca signed its certificate, that this "
                                        "is valid for that name, and whether it wants a --tls-cert of workers."
                                      : " If it uses TLS, give --tls-ca.")};
}

}  // namespace

struct CoordinatorStream::State {
  Attempt connection;
  grpc::CompletionQueue queue;
  grpc::ClientContext context;
  std::unique_ptr<grpc::ClientAsyncReaderWriter<proto::FromWorker, proto::ToWorker>> call;

  // The address of each of these three is the tag of the operation that uses it.
  proto::ToWorker incoming;
  std::deque<proto::FromWorker> outgoing;
  grpc::Status status;

  std::mutex mutex;     // Guards `outgoing` and the two flags.
  bool writing = true;  // Starting the call counts as a write.
  bool closed = false;
  std::jthread thread;

  explicit State(Attempt connected) : connection(std::move(connected)) {}

  void write_next() {
    if (writing || closed || outgoing.empty()) return;
    writing = true;
    call->Write(outgoing.front(), &outgoing);  // Serialises it at once.
    outgoing.pop_front();
  }

  void on_written(bool ok) {
    const std::scoped_lock lock{mutex};
    writing = false;
    closed = closed || !ok;
    write_next();
  }

  void on_read(bool ok, Listener& listener) {
    if (ok) {
      listener.on_message(incoming);
      call->Read(&incoming, &incoming);
      return;
    }
    const std::scoped_lock lock{mutex};
    closed = true;
    call->Finish(&status, &status);
  }

  void serve(Listener& listener) {
    call->Read(&incoming, &incoming);
    Ticker ticker;
    for (Deadline tick = Deadline::after(Ticker::kPeriod);;) {
      void* tag = nullptr;
      bool ok = false;
      if (queue.AsyncNext(&tag, &ok, in(tick.when() - Clock::now())) == grpc::CompletionQueue::GOT_EVENT) {
        if (tag == &status) break;
        tag == &incoming ? on_read(ok, listener) : on_written(ok);
      }
      if (tick.passed()) {
        tick = Deadline::after(Ticker::kPeriod);
        listener.on_tick(ticker.lap());
      }
    }
    listener.on_closed(status.error_code() == grpc::StatusCode::UNAUTHENTICATED);
  }
};

CoordinatorStream::CoordinatorStream(std::span<const Address> candidates, Seconds wait, Log& log, const Tls& tls)
    : state_(std::make_unique<State>(dial(candidates, wait, log, tls))) {}

CoordinatorStream::~CoordinatorStream() {
  state_->context.TryCancel();
  if (state_->thread.joinable()) state_->thread.join();
  state_->queue.Shutdown();
  void* tag = nullptr;
  for (bool ok = false; state_->queue.Next(&tag, &ok);) {
  }
}

const Address& CoordinatorStream::address() const { return state_->connection.address; }

// The call has no deadline, as it lasts as long as the job. The listener times out a silent coordinator instead.
void CoordinatorStream::open(const std::string& token, proto::FromWorker first, Listener& listener) {
  State& state = *state_;
  state.outgoing.push_back(std::move(first));
  state.context.AddMetadata(kTokenMetadata, token);
  state.call =
      proto::Coordinator::Stub{state.connection.channel}.AsyncAttend(&state.context, &state.queue, &state.outgoing);
  state.thread = std::jthread{[&state, &listener] { state.serve(listener); }};
}

void CoordinatorStream::send(proto::FromWorker message) {
  const std::scoped_lock lock{state_->mutex};
  if (state_->closed) return;
  state_->outgoing.push_back(std::move(message));
  state_->write_next();
}

}  // namespace lockstep
