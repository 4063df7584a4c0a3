#include "collectives/transport/transport_communicator.h"

#include "collectives/host_communicator.h"
#include "collectives/transport/ring_group.h"

namespace lockstep {
namespace {

class TransportCommunicator final : public HostCommunicator {
 public:
  TransportCommunicator(std::unique_ptr<Transport> transport, Patience limits)
      : HostCommunicator(transport->rank(), transport->size(), limits),
        transport_(std::move(transport)),
        everyone_(*transport_, ranks_up_to(size()), device()) {}

  [[nodiscard]] std::string transport() const override { return size() == 1 ? "none" : transport_->name(); }
  [[nodiscard]] std::string algorithm(std::size_t bytes) const override {
    return size() == 1 ? "none" : RingGroup::algorithm(bytes);
  }
  [[nodiscard]] std::uint64_t bytes_sent() const override { return transport_->bytes_sent(); }
  [[nodiscard]] bool is_awaited() override { return transport_->has_arrivals(); }

 private:
  void announce(const CallSignature& call) override { everyone_.begin_call(call); }
  void confirm() override { transport_->end_call(); }
  void sum_with_peers(Elements elements) override { everyone_.all_reduce(elements); }
  void broadcast_to_peers(std::span<std::byte> bytes, int root) override { everyone_.broadcast(bytes, root); }

  void exchange_with_peers(std::span<const Send> sends, std::span<const Receive> receives) override {
    transport_->exchange(sends, receives);
  }

  std::unique_ptr<Transport> transport_;
  RingGroup everyone_;
};

}  // namespace

std::unique_ptr<Communicator> make_communicator(std::unique_ptr<Transport> transport, Patience limits) {
  return std::make_unique<TransportCommunicator>(std::move(transport), limits);
}

}  // namespace lockstep
