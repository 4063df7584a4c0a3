#include "collectives/transport/transport_communicator.h"

#include <numeric>

#include "collectives/host_communicator.h"
#include "collectives/transport/team.h"

namespace lockstep {
namespace {

std::vector<int> all_ranks(int size) {
  std::vector<int> ranks(size);
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

class TransportCommunicator final : public HostCommunicator {
 public:
  TransportCommunicator(std::unique_ptr<Transport> transport, Patience patience)
      : HostCommunicator(transport->rank(), transport->size(), patience),
        transport_(std::move(transport)),
        everyone_(*transport_, all_ranks(size()), device()) {}

  [[nodiscard]] std::string transport() const override { return size() == 1 ? "none" : transport_->name(); }
  [[nodiscard]] std::string algorithm(std::size_t bytes) const override {
    return size() == 1 ? "none" : Team::algorithm(bytes);
  }
  [[nodiscard]] std::uint64_t bytes_sent() const override { return transport_->bytes_sent(); }

 private:
  void sum_with_peers(Elements elements) override { everyone_.all_reduce(elements); }
  void broadcast_to_peers(std::span<std::byte> bytes, int root) override { everyone_.broadcast(bytes, root); }

  void exchange_with_peers(std::span<const Send> sends, std::span<const Receive> receives) override {
    started_.clear();
    for (const Receive& receive : receives) started_.push_back(transport_->receive(receive.from, receive.bytes));
    for (const Send& send : sends) started_.push_back(transport_->send(send.to, send.bytes));
    for (const Transfer& transfer : started_) transport_->wait(transfer);
  }

  std::unique_ptr<Transport> transport_;
  Team everyone_;
  std::vector<Transfer> started_;
};

}  // namespace

std::unique_ptr<Communicator> make_communicator(std::unique_ptr<Transport> transport, Patience patience) {
  return std::make_unique<TransportCommunicator>(std::move(transport), patience);
}

}  // namespace lockstep
