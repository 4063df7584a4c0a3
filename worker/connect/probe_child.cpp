#include "worker/connect/probe_child.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <thread>

#include "collectives/startup/path_test.h"
#include "worker/connect/library_settings.h"
#include "worker/connect/probe_protocol.h"

namespace lockstep {
namespace {

constexpr Seconds kForEver{1e9};  // The worker keeps the time, since a call into the driver may never return.

ProbeMessage hear() {
  std::optional<ProbeMessage> message = ProbeMessage::receive(kProbeSocket);
  if (!message) ::_exit(kExitFinished);
  return *std::move(message);
}

void tell(ProbeMessage::Kind kind, std::string body) { ProbeMessage{kind, std::move(body)}.send(kProbeSocket); }

[[noreturn]] void end_with_the_worker() {
  pollfd socket{.fd = kProbeSocket, .events = POLLRDHUP};
  while (::poll(&socket, 1, -1) <= 0) {
  }
  ::_exit(kExitFinished);
}

class RelayedBootstrap final : public Bootstrap {
 public:
  explicit RelayedBootstrap(const ProbeOrders& orders) : orders_(orders) {}

  [[nodiscard]] int rank() const override { return orders_.rank; }
  [[nodiscard]] int size() const override { return orders_.size; }

  std::vector<std::string> all_gather(const std::string& /*mine*/) override {
    throw std::logic_error{"a probe's worker relays only broadcasts"};
  }

  std::string broadcast(const std::string& rank_zeros) override {
    tell(ProbeMessage::kBroadcast, rank_zeros);
    return hear().body;
  }

 private:
  const ProbeOrders& orders_;
};

void carry_out(const ProbeOrders& orders, const Gpus& gpus) {
  std::unique_ptr<Device> device;
  try {
    device = gpus.open(orders.gpu);
  } catch (const std::exception& error) {  // A card in exclusive mode, say, that the worker already holds.
    return tell(ProbeMessage::kUnable, error.what());
  }
  Fault fault{.kind = Fault::kStalled};
  tell(ProbeMessage::kProgress, fault.encode());  // From here on, a crash is NCCL's.
  std::unique_ptr<Communicator> communicator;
  try {
    RelayedBootstrap bootstrap{orders};
    communicator = connect_gpus(bootstrap, std::move(device), {.timeout = kForEver});
    fault = test_paths(*communicator, kForEver, [&](const Fault& feared) {
      fault = feared;
      tell(ProbeMessage::kProgress, feared.encode());
    });
  } catch (const std::exception& error) {
    fault.kind = Fault::kFailed;
    fault.detail = error.what();
  }
  tell(ProbeMessage::kVerdict, fault.encode());
  hear();  // The peers may still be using this rank.
}

}  // namespace

void serve_as_probe(const Gpus& gpus) {
  int type = 0;
  socklen_t length = sizeof type;
  if (::getsockopt(kProbeSocket, SOL_SOCKET, SO_TYPE, &type, &length) != 0 || type != SOCK_SEQPACKET) {
    throw InputError{"workers run this command by themselves, to try NCCL. To check a host, run `lockstep doctor`."};
  }
  if (const std::optional<ProbeOrders> orders = ProbeOrders::decode(hear().body)) {
    set_variables(orders->variables);
    std::thread{end_with_the_worker}.detach();
    carry_out(*orders, gpus);
  } else {
    tell(ProbeMessage::kUnable, "it is of another release of Lockstep");
  }
  end_with_the_worker();
}

}  // namespace lockstep
