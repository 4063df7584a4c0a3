#include "coordinator/server.h"

#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "base/host.h"
#include "base/text.h"
#include "coordinator/membership.h"
#include "coordinator/ticker.h"
#include "coordinator/token.h"
#include "proto/coordinator.grpc.pb.h"

namespace lockstep {
namespace {

constexpr Seconds kShutdownGrace{1};
constexpr int kLongestMessageBytes = 4 << 20;   // A longer message from a worker ends its call.
constexpr int kLongestWithoutACallMs = 15'000;  // A worker starts its call as soon as it has connected.

using Reactor = grpc::ServerBidiReactor<proto::FromWorker, proto::ToWorker>;

class Call;

// Copies the membership's log lines to the status page's events.
class EventLog final : public Log {
 public:
  EventLog(Log& log, std::function<void(const std::string&)> on_event) : log_(log), on_event_(std::move(on_event)) {}

  void write(Severity severity, std::string_view message) override {
    log_.write(severity, message);
    note(std::string{message});
  }

  void note(const std::string& event) const {
    if (on_event_) on_event_(event);
  }

 private:
  Log& log_;
  std::function<void(const std::string&)> on_event_;
};

// Feeds events to the membership one at a time, and hands its messages to the calls. `mutex` guards the calls too.
struct Dispatcher {
  std::mutex mutex;
  std::condition_variable job_ended;
  EventLog events;
  std::function<void(const std::string&)> on_report;
  Membership membership;
  std::unordered_map<ConnectionId, Call*> calls;
  ConnectionId last_connection = 0;
  bool ending_noted = false;

  Dispatcher(const ServerOptions& options, Log& log)
      : events(log, options.on_event),
        on_report(options.on_report),
        membership(options.workers, events, options.min_workers) {}
  void deliver();
};

// One worker's stream. It deletes itself when gRPC is done with it.
class Call final : public Reactor {
 public:
  explicit Call(Dispatcher& dispatcher) : dispatcher_(dispatcher) {
    const std::scoped_lock lock{dispatcher_.mutex};
    id_ = ++dispatcher_.last_connection;
    dispatcher_.calls.emplace(id_, this);
    StartRead(&incoming_);
  }

  void send(std::shared_ptr<const proto::ToWorker> message) {
    outgoing_.push_back(std::move(message));
    if (outgoing_.size() == 1) StartWrite(outgoing_.front().get());
  }

 private:
  void OnReadDone(bool ok) override {
    const std::scoped_lock lock{dispatcher_.mutex};
    if (ok) {
      dispatcher_.membership.receive(id_, incoming_);
      if (incoming_.has_report() && dispatcher_.on_report && dispatcher_.membership.is_member(id_)) {
        dispatcher_.on_report(incoming_.report());
      }
      StartRead(&incoming_);
    } else {
      dispatcher_.calls.erase(id_);
      dispatcher_.membership.disconnect(id_);
      hung_up_ = true;
      if (outgoing_.empty()) Finish(grpc::Status::OK);
    }
    dispatcher_.deliver();
  }

  void OnWriteDone(bool ok) override {
    const std::scoped_lock lock{dispatcher_.mutex};
    outgoing_.pop_front();
    if (!ok) dispatcher_.calls.erase(id_);
    if (!ok || hung_up_) outgoing_.clear();
    if (!outgoing_.empty()) StartWrite(outgoing_.front().get());
    if (hung_up_) Finish(grpc::Status::OK);
  }

  void OnDone() override { delete this; }

  Dispatcher& dispatcher_;
  ConnectionId id_ = 0;
  proto::FromWorker incoming_;
  std::deque<std::shared_ptr<const proto::ToWorker>> outgoing_;  // The first is being written.
  bool hung_up_ = false;
};

class Rejection final : public Reactor {
 public:
  Rejection() { Finish({grpc::StatusCode::UNAUTHENTICATED, "wrong token"}); }

 private:
  void OnDone() override { delete this; }
};

void Dispatcher::deliver() {
  for (Delivery& delivery : membership.take_deliveries()) {
    if (const auto call = calls.find(delivery.to); call != calls.end()) call->second->send(std::move(delivery.message));
  }
  if (!membership.ending()) return;
  if (!std::exchange(ending_noted, true) && membership.ending()->cause() != proto::Ending::FINISHED) {
    events.note(membership.ending()->explanation());
  }
  job_ended.notify_all();
}

std::shared_ptr<grpc::ServerCredentials> credentials_of(const Tls& tls) {
  if (!tls.enabled()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options{tls.authority.empty()
                                                ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                                                : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY};
  options.pem_root_certs = tls.authority;
  options.pem_key_cert_pairs.push_back({tls.key, tls.certificate});
  return grpc::SslServerCredentials(options);
}

JobOutcome outcome_of(const Membership& membership) {
  const proto::Ending& ending = *membership.ending();
  if (ending.cause() != proto::Ending::FINISHED) {
    return {.status = membership.formed() ? kExitStopped : kExitFailed, .explanation = ending.explanation()};
  }
  return {.finished = true, .status = static_cast<ExitStatus>(ending.status()), .explanation = ending.explanation()};
}

}  // namespace

class CoordinatorServer::Service final : public proto::Coordinator::CallbackService {
 public:
  Service(const ServerOptions& options, Log& log) : dispatcher(options, log), token_(options.token) {
    const std::string address = options.listen.spelled();
    if (token_.empty() && !is_loopback(options.listen)) {
      throw InputError{text("other hosts can reach ", address, ", so the job needs a token. Set ", kTokenVariable,
                            " or --token-file to one secret for the coordinator and all workers, such as that of "
                            "`openssl rand -hex 16`.")};
    }
    allow_many_open_files();
    require_bindable(options.listen);
    grpc::EnableDefaultHealthCheckService(true);
    grpc::ServerBuilder builder;
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);  // Otherwise two jobs could share a port unnoticed.
    builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, kLongestWithoutACallMs);
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, kLongestWithoutACallMs);
    builder.SetMaxReceiveMessageSize(kLongestMessageBytes);
    builder.AddListeningPort(address, credentials_of(options.tls), &port);
    builder.RegisterService(this);
    server_ = builder.BuildAndStart();
    if (!server_ || port == 0) throw InputError{text("cannot listen on ", address, ". Choose another port.")};
    clock_ = std::jthread{[this](const std::stop_token& stop) { keep_time(stop); }};
  }

  ~Service() override {
    std::unique_lock lock{dispatcher.mutex};
    dispatcher.job_ended.wait_for(lock, kShutdownGrace, [&] {
      return !dispatcher.membership.ending() || !dispatcher.membership.any_connected();
    });
    dispatcher.calls.clear();  // Otherwise the workers would be told that the first one to be cut off has died.
    lock.unlock();
    server_->Shutdown(std::chrono::system_clock::now());
  }

  Dispatcher dispatcher;
  int port = 0;

 private:
  Reactor* Attend(grpc::CallbackServerContext* context) override {
    const auto& metadata = context->client_metadata();
    const auto entry = metadata.find(kTokenMetadata);
    const auto offered = entry == metadata.end() ? "" : std::string_view{entry->second.data(), entry->second.size()};
    if (!same_token(offered, token_)) return new Rejection;
    return new Call{dispatcher};
  }

  void keep_time(const std::stop_token& stop) {
    Ticker ticker;
    std::condition_variable_any stopped;
    std::unique_lock lock{dispatcher.mutex};
    while (!stopped.wait_for(lock, stop, Ticker::kPeriod, [&] { return stop.stop_requested(); })) {
      dispatcher.membership.advance(ticker.lap());
      dispatcher.deliver();
    }
  }

  std::string token_;
  std::unique_ptr<grpc::Server> server_;
  std::jthread clock_;
};

CoordinatorServer::CoordinatorServer(const ServerOptions& options, Log& log)
    : service_(std::make_unique<Service>(options, log)) {}

CoordinatorServer::~CoordinatorServer() = default;

int CoordinatorServer::port() const { return service_->port; }

std::optional<JobOutcome> CoordinatorServer::outcome() const {
  const std::scoped_lock lock{service_->dispatcher.mutex};
  const Membership& membership = service_->dispatcher.membership;
  return membership.ending() ? std::optional{outcome_of(membership)} : std::nullopt;
}

JobOutcome CoordinatorServer::wait_for_outcome() {
  Dispatcher& dispatcher = service_->dispatcher;
  std::unique_lock lock{dispatcher.mutex};
  dispatcher.job_ended.wait(lock, [&] { return dispatcher.membership.ending().has_value(); });
  return outcome_of(dispatcher.membership);
}

void CoordinatorServer::wait_for_disconnects() {
  constexpr Seconds kLongestWait{60};
  Dispatcher& dispatcher = service_->dispatcher;
  std::unique_lock lock{dispatcher.mutex};
  dispatcher.job_ended.wait_for(lock, kLongestWait, [&] { return !dispatcher.membership.any_connected(); });
}

bool CoordinatorServer::has_in_group(int rank) const {
  const std::scoped_lock lock{service_->dispatcher.mutex};
  return service_->dispatcher.membership.has_in_group(rank);
}

bool CoordinatorServer::has_begun() const {
  const std::scoped_lock lock{service_->dispatcher.mutex};
  return service_->dispatcher.membership.formed();
}

bool CoordinatorServer::survives() const {
  const std::scoped_lock lock{service_->dispatcher.mutex};
  return service_->dispatcher.membership.formed() && service_->dispatcher.membership.min_workers() > 0;
}

std::vector<int> CoordinatorServer::take_ranks_to_kill() {
  const std::scoped_lock lock{service_->dispatcher.mutex};
  return service_->dispatcher.membership.take_ranks_to_kill();
}

void CoordinatorServer::process_ended(int rank, const std::string& how) {
  const std::scoped_lock lock{service_->dispatcher.mutex};
  service_->dispatcher.membership.process_ended(rank, how);
  service_->dispatcher.deliver();
}

}  // namespace lockstep
