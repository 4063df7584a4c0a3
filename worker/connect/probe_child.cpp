#include "worker/connect/probe_child.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <thread>

#include "collectives/startup/path_test.h"
#include "proto/worker.pb.h"
#include "worker/connect/library_settings.h"
#include "worker/connect/probe_protocol.h"

namespace lockstep {
namespace {

constexpr Seconds kForEver{1e9};  // The worker enforces the timeout, since a driver call may never return.

ProbeMessage receive_from_worker() {
  std::optional<ProbeMessage> message = ProbeMessage::receive(kProbeSocket);
  if (!message) ::_exit(kExitFinished);
  return *std::move(message);
}

void send_to_worker(ProbeMessage::Kind kind, std::string body) {
  ProbeMessage{kind, std::move(body)}.send(kProbeSocket);
}

[[noreturn]] void exit_with_worker() {
  pollfd socket{.fd = kProbeSocket, .events = POLLRDHUP};
  while (::poll(&socket, 1, -1) <= 0) {
  }
  ::_exit(kExitFinished);
}

class RelayedBootstrap final : public Bootstrap {
 public:
  explicit RelayedBootstrap(const wire::ProbeRequest& request) : request_(request) {}

  [[nodiscard]] int rank() const override { return request_.rank(); }
  [[nodiscard]] int size() const override { return request_.size(); }

  std::vector<std::string> all_gather(const std::string& /*mine*/) override {
    throw std::logic_error{"a probe's worker relays only broadcasts"};
  }

  std::string broadcast(const std::string& rank_zeros) override {
    send_to_worker(ProbeMessage::kBroadcast, rank_zeros);
    return receive_from_worker().body;
  }

 private:
  const wire::ProbeRequest& request_;
};

void run_probe_test(const wire::ProbeRequest& request, const Gpus& gpus) {
  std::unique_ptr<Device> device;
  try {
    device = gpus.open(request.gpu());
  } catch (const std::exception& error) {  // For example, the worker holds a GPU that is in exclusive mode.
    return send_to_worker(ProbeMessage::kUnable, error.what());
  }
  Fault fault{.kind = Fault::kStalled};
  send_to_worker(ProbeMessage::kProgress, fault.encode());  // From here on, a crash is blamed on NCCL.
  std::unique_ptr<Communicator> communicator;
  try {
    RelayedBootstrap bootstrap{request};
    communicator = connect_gpus(bootstrap, std::move(device), {.timeout = kForEver});
    fault = test_paths(*communicator, kForEver, [&](const Fault& pending) {
      fault = pending;
      send_to_worker(ProbeMessage::kProgress, pending.encode());
    });
  } catch (const std::exception& error) {
    fault.kind = Fault::kFailed;
    fault.detail = error.what();
  }
  send_to_worker(ProbeMessage::kResult, fault.encode());
  receive_from_worker();  // Wait for the worker to close the socket, as the peers may still be using this rank.
}

}  // namespace

void serve_as_probe(const Gpus& gpus) {
  int type = 0;
  socklen_t length = sizeof type;
  if (::getsockopt(kProbeSocket, SOL_SOCKET, SO_TYPE, &type, &length) != 0 || type != SOCK_SEQPACKET) {
    throw InputError{"workers run this command by themselves, to try NCCL. To check a host, run `lockstep doctor`."};
  }
  if (wire::ProbeRequest request;
      request.ParseFromString(receive_from_worker().body) && request.release() == LOCKSTEP_VERSION) {
    Environment variables;
    for (const auto& entry : request.variables()) variables[entry.first] = entry.second;
    set_variables(variables);
    std::thread{exit_with_worker}.detach();
    run_probe_test(request, gpus);
  } else {
    send_to_worker(ProbeMessage::kUnable, "it is of another release of Lockstep");
  }
  exit_with_worker();
}

}  // namespace lockstep
