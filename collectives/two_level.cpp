// Across hosts the data is split into stripes, as many as the smallest host has ranks. The nth rank of every host
// reduces the nth stripe, so several cores and connections share the network's work.
#include "collectives/two_level.h"

#include <optional>

#include "collectives/host_communicator.h"
#include "collectives/transport/ring_group.h"

namespace lockstep {
namespace {

class TwoLevelCommunicator final : public HostCommunicator {
 public:
  TwoLevelCommunicator(std::unique_ptr<Communicator> within_host, std::unique_ptr<Transport> network,
                       const Topology& topology, Patience limits)
      : HostCommunicator(network->rank(), network->size(), limits),
        local_(std::move(within_host)),
        network_(std::move(network)),
        locations_(size()),
        stripes_(local_->size()) {
    for (int host = 0; host < std::ssize(topology.hosts); ++host) {
      const std::vector<int>& ranks = topology.hosts[host];
      stripes_ = std::min(stripes_, static_cast<int>(ranks.size()));
      for (int index = 0; const int member : ranks) locations_[member] = {host, index++};
    }
    if (local_->rank() >= stripes_) return;
    std::vector<int> members;
    members.reserve(topology.hosts.size());
    for (const std::vector<int>& ranks : topology.hosts) members.push_back(ranks[local_->rank()]);
    stripe_group_.emplace(*network_, std::move(members), device());
  }

  [[nodiscard]] std::string transport() const override { return local_->transport() + '+' + network_->name(); }
  [[nodiscard]] std::string algorithm(std::size_t bytes) const override {
    return "two-level " + RingGroup::algorithm(bytes / stripes_for(bytes));
  }
  [[nodiscard]] std::uint64_t bytes_sent() const override { return local_->bytes_sent() + network_->bytes_sent(); }
  [[nodiscard]] Buffer allocate(std::size_t bytes) override { return device().meter().count(local_->allocate(bytes)); }

 private:
  struct Location {
    int host = 0;
    int local_rank = 0;
  };

  [[nodiscard]] int stripes_for(std::size_t bytes) const {
    constexpr std::size_t kLeastPerStripe = 64 << 10;
    return static_cast<int>(std::clamp<std::size_t>(bytes / kLeastPerStripe, 1, stripes_));
  }

  [[nodiscard]] bool is_local(int peer) const { return locations_[peer].host == locations_[rank()].host; }

  // The ranks of a host compare their calls with each other, and each host's first rank compares with the other hosts'.
  void announce(const CallSignature& call) override {
    local_->begin_call(call);
    if (local_->rank() == 0 && local_->size() < size()) {
      stripe_group_->begin_call(call);
    } else {
      network_->begin_call(call);
    }
  }

  void confirm() override {
    local_->end_call();
    network_->end_call();
  }

  void sum_with_peers(Elements elements) override {
    local_->all_reduce(elements.data, elements.count, elements.type);

    const int local_rank = local_->rank();
    const int stripes = stripes_for(elements.bytes().size());
    const auto part = [&](int stripe) { return elements[elements.all().part(stripe, stripes)]; };
    if (local_rank < stripes) stripe_group_->all_reduce(part(local_rank));

    local_sends_.clear();
    local_receives_.clear();
    for (int peer = 0; peer < local_->size(); ++peer) {
      if (peer != local_rank && local_rank < stripes) local_sends_.push_back({peer, part(local_rank).bytes()});
      if (peer != local_rank && peer < stripes) local_receives_.push_back({peer, part(peer).bytes()});
    }
    local_->exchange(local_sends_, local_receives_);
  }

  void broadcast_to_peers(std::span<std::byte> bytes, int root) override {
    if (is_local(root)) local_->broadcast(bytes, locations_[root].local_rank);
    if (local_->rank() == 0) stripe_group_->broadcast(bytes, locations_[root].host);
    if (!is_local(root)) local_->broadcast(bytes, 0);
  }

  void exchange_with_peers(std::span<const Send> sends, std::span<const Receive> receives) override {
    split(sends, local_sends_, remote_sends_);
    split(receives, local_receives_, remote_receives_);
    local_->exchange(local_sends_, local_receives_);
    network_->exchange(remote_sends_, remote_receives_);
  }

  template <class Item>
  void split(std::span<const Item> items, std::vector<Item>& local, std::vector<Item>& remote) const {
    local.clear();
    remote.clear();
    for (const auto& [peer, bytes] : items) {
      if (is_local(peer)) {
        local.push_back({locations_[peer].local_rank, bytes});
      } else {
        remote.push_back({peer, bytes});
      }
    }
  }

  std::unique_ptr<Communicator> local_;
  std::unique_ptr<Transport> network_;
  std::vector<Location> locations_;  // By rank.
  int stripes_;
  std::optional<RingGroup> stripe_group_;
  std::vector<Send> local_sends_;
  std::vector<Send> remote_sends_;
  std::vector<Receive> local_receives_;
  std::vector<Receive> remote_receives_;
};

}  // namespace

std::unique_ptr<Communicator> make_two_level_communicator(std::unique_ptr<Communicator> within_host,
                                                          std::unique_ptr<Transport> network, const Topology& topology,
                                                          Patience limits) {
  return std::make_unique<TwoLevelCommunicator>(std::move(within_host), std::move(network), topology, limits);
}

}  // namespace lockstep
