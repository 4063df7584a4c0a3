// Across hosts the data is split into lanes, as many as the smallest host has ranks. The nth rank of every host carries
// the nth lane, so several cores and connections share the network's work.
#include "collectives/two_level.h"

#include <optional>

#include "collectives/host_communicator.h"
#include "collectives/transport/ring_group.h"

namespace lockstep {
namespace {

class TwoLevelCommunicator final : public HostCommunicator {
 public:
  TwoLevelCommunicator(std::unique_ptr<Communicator> within_host, std::unique_ptr<Transport> network,
                       const Topology& topology, Patience patience)
      : HostCommunicator(network->rank(), network->size(), patience),
        local_(std::move(within_host)),
        network_(std::move(network)),
        seats_(size()),
        lanes_(local_->size()) {
    for (int host = 0; host < std::ssize(topology.hosts); ++host) {
      const std::vector<int>& ranks = topology.hosts[host];
      lanes_ = std::min(lanes_, static_cast<int>(ranks.size()));
      for (int place = 0; place < std::ssize(ranks); ++place) seats_[ranks[place]] = {host, place};
    }
    if (local_->rank() >= lanes_) return;
    std::vector<int> carriers;
    carriers.reserve(topology.hosts.size());
    for (const std::vector<int>& ranks : topology.hosts) carriers.push_back(ranks[local_->rank()]);
    lane_.emplace(*network_, std::move(carriers), device());
  }

  [[nodiscard]] std::string transport() const override { return local_->transport() + '+' + network_->name(); }
  [[nodiscard]] std::string algorithm(std::size_t bytes) const override {
    return "two-level " + RingGroup::algorithm(bytes / lanes_for(bytes));
  }
  [[nodiscard]] std::uint64_t bytes_sent() const override { return local_->bytes_sent() + network_->bytes_sent(); }
  [[nodiscard]] Buffer allocate(std::size_t bytes) override { return local_->allocate(bytes); }

 private:
  struct Seat {
    int host = 0;
    int place = 0;
  };

  [[nodiscard]] int lanes_for(std::size_t bytes) const {
    constexpr std::size_t kLeastPerLane = 64 << 10;
    return static_cast<int>(std::clamp<std::size_t>(bytes / kLeastPerLane, 1, lanes_));
  }

  [[nodiscard]] bool is_local(int peer) const { return seats_[peer].host == seats_[rank()].host; }

  // The ranks of a host compare their calls with each other, and its first rank with those of the other hosts.
  void announce(const CallSignature& call) override {
    local_->begin_call(call);
    if (local_->rank() == 0 && local_->size() < size()) {
      lane_->begin_call(call);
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

    const int place = local_->rank();
    const int lanes = lanes_for(elements.bytes().size());
    const auto part = [&](int lane) { return elements[elements.all().part(lane, lanes)]; };
    if (place < lanes) lane_->all_reduce(part(place));

    local_sends_.clear();
    local_receives_.clear();
    for (int peer = 0; peer < local_->size(); ++peer) {
      if (peer != place && place < lanes) local_sends_.push_back({peer, part(place).bytes()});
      if (peer != place && peer < lanes) local_receives_.push_back({peer, part(peer).bytes()});
    }
    local_->exchange(local_sends_, local_receives_);
  }

  void broadcast_to_peers(std::span<std::byte> bytes, int root) override {
    if (is_local(root)) local_->broadcast(bytes, seats_[root].place);
    if (local_->rank() == 0) lane_->broadcast(bytes, seats_[root].host);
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
        local.push_back({seats_[peer].place, bytes});
      } else {
        remote.push_back({peer, bytes});
      }
    }
  }

  std::unique_ptr<Communicator> local_;
  std::unique_ptr<Transport> network_;
  std::vector<Seat> seats_;  // By rank.
  int lanes_;
  std::optional<RingGroup> lane_;
  std::vector<Send> local_sends_;
  std::vector<Send> remote_sends_;
  std::vector<Receive> local_receives_;
  std::vector<Receive> remote_receives_;
};

}  // namespace

std::unique_ptr<Communicator> make_two_level_communicator(std::unique_ptr<Communicator> within_host,
                                                          std::unique_ptr<Transport> network, const Topology& topology,
                                                          Patience patience) {
  return std::make_unique<TwoLevelCommunicator>(std::move(within_host), std::move(network), topology, patience);
}

}  // namespace lockstep
