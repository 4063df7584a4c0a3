#include "coordinator/server.h"

#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "coordinator/listener.h"
#include "coordinator/membership.h"
#include "coordinator/ticker.h"
#include "coordinator/token.h"
#include "proto/coordinator.grpc.pb.h"

namespace lockstep {
namespace {

constexpr Seconds kFarewell{1};

using Reactor = grpc::ServerBidiReactor<proto::FromWorker, proto::ToWorker>;

class Call;

// Passes what the membership logs on to whoever shows events.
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

// Feeds events to the membership one at a time, and hands its messages to the calls. One mutex guards it and them.
struct Mesh {
  std::mutex mutex;
  std::condition_variable job_ended;
  EventLog events;
  std::function<void(const std::string&)> on_report;
  Membership membership;
  std::unordered_map<ConnectionId, Call*> calls;
  ConnectionId last_connection = 0;
  bool ending_noted = false;

  Mesh(const ServerOptions& options, Log& log)
      : events(log, options.on_event),
        on_report(options.on_report),
        membership(options.workers, events, options.min_workers) {}
  void deliver();
};

// One worker's stream. It deletes itself when gRPC is done with it.
class Call final : public Reactor {
 public:
  explicit Call(Mesh& board) : board_(board) {
    const std::scoped_lock lock{board_.mutex};
    id_ = ++board_.last_connection;
    board_.calls.emplace(id_, this);
    StartRead(&incoming_);
  }

  void send(std::shared_ptr<const proto::ToWorker> message) {
    outgoing_.push_back(std::move(message));
    if (outgoing_.size() == 1) StartWrite(outgoing_.front().get());
  }

 private:
  void OnReadDone(bool ok) override {
    const std::scoped_lock lock{board_.mutex};
    if (ok) {
      board_.membership.receive(id_, incoming_);
      if (incoming_.has_report() && board_.on_report && board_.membership.is_member(id_)) {
        board_.on_report(incoming_.report());
      }
      StartRead(&incoming_);
    } else {
      board_.calls.erase(id_);
      board_.membership.disconnect(id_);
      hung_up_ = true;
      if (outgoing_.empty()) Finish(grpc::Status::OK);
    }
    board_.deliver();
  }

  void OnWriteDone(bool ok) override {
    const std::scoped_lock lock{board_.mutex};
    outgoing_.pop_front();
    if (!ok) board_.calls.erase(id_);
    if (!ok || hung_up_) outgoing_.clear();
    if (!outgoing_.empty()) StartWrite(outgoing_.front().get());
    if (hung_up_) Finish(grpc::Status::OK);
  }

  void OnDone() override { delete this; }

  Mesh& board_;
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

void Mesh::deliver() {
  for (Delivery& delivery : membership.take_deliveries()) {
    if (const auto call = calls.find(delivery.to); call != calls.end()) call->second->send(std::move(delivery.message));
  }
  if (!membership.ending()) return;
  if (!std::exchange(ending_noted, true) && membership.ending()->cause() != proto::Ending::FINISHED) {
    events.note(membership.ending()->explanation());
  }
  job_ended.notify_all();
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
  Service(const ServerOptions& options, Log& log) : board(options, log), token_(options.token) {
    const std::string address = options.listen.spelled();
    if (token_.empty() && !is_loopback(options.listen)) {
      throw InputError{text("other hosts can reach ", address, ", so the job needs a token. Set ", kTokenVariable,
                            " or --token-file to one secret for the coordinator and all workers, such as that of "
                            "`openssl rand -hex 16`.")};
    }
    require_bindable(options.listen);
    grpc::EnableDefaultHealthCheckService(true);
    grpc::ServerBuilder builder;
    listen_guardedly(builder, options.listen, options.tls, &port);
    builder.RegisterService(this);
    server_ = builder.BuildAndStart();
    if (!server_ || port == 0) throw InputError{text("cannot listen on ", address, ". Choose another port.")};
    clock_ = std::jthread{[this](const std::stop_token& stop) { keep_time(stop); }};
  }

  ~Service() override {
    std::unique_lock lock{board.mutex};
    board.job_ended.wait_for(lock, kFarewell,
                             [&] { return !board.membership.ending() || !board.membership.anyone_listens(); });
    board.calls.clear();  // Or the workers would hear that the first of them to be cut off has died.
    lock.unlock();
    server_->Shutdown(std::chrono::system_clock::now());
  }

  Mesh board;
  int port = 0;

 private:
  Reactor* Attend(grpc::CallbackServerContext* context) override {
    const auto& metadata = context->client_metadata();
    const auto entry = metadata.find(kTokenMetadata);
    const auto offered = entry == metadata.end() ? "" : std::string_view{entry->second.data(), entry->second.size()};
    if (!same_token(offered, token_)) return new Rejection;
    return new Call{board};
  }

  void keep_time(const std::stop_token& stop) {
    Ticker ticker;
    std::condition_variable_any stopped;
    std::unique_lock lock{board.mutex};
    while (!stopped.wait_for(lock, stop, Ticker::kPeriod, [&] { return stop.stop_requested(); })) {
      board.membership.advance(ticker.lap());
      board.deliver();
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
  const std::scoped_lock lock{service_->board.mutex};
  const Membership& membership = service_->board.membership;
  return membership.ending() ? std::optional{outcome_of(membership)} : std::nullopt;
}

JobOutcome CoordinatorServer::wait_for_outcome() {
  Mesh& board = service_->board;
  std::unique_lock lock{board.mutex};
  board.job_ended.wait(lock, [&] { return board.membership.ending().has_value(); });
  return outcome_of(board.membership);
}

void CoordinatorServer::wait_for_hang_ups() {
  constexpr Seconds kLongestWait{60};
  Mesh& board = service_->board;
  std::unique_lock lock{board.mutex};
  board.job_ended.wait_for(lock, kLongestWait, [&] { return !board.membership.anyone_listens(); });
}

bool CoordinatorServer::has_in_group(int rank) const {
  const std::scoped_lock lock{service_->board.mutex};
  return service_->board.membership.has_in_group(rank);
}

bool CoordinatorServer::has_begun() const {
  const std::scoped_lock lock{service_->board.mutex};
  return service_->board.membership.formed();
}

bool CoordinatorServer::survives() const {
  const std::scoped_lock lock{service_->board.mutex};
  return service_->board.membership.formed() && service_->board.membership.min_workers() > 0;
}

std::vector<int> CoordinatorServer::take_unwanted() {
  const std::scoped_lock lock{service_->board.mutex};
  return service_->board.membership.take_unwanted();
}

void CoordinatorServer::process_ended(int rank, const std::string& how) {
  const std::scoped_lock lock{service_->board.mutex};
  service_->board.membership.process_ended(rank, how);
  service_->board.deliver();
}

}  // namespace lockstep
