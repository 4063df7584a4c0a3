#include "collectives/transport/in_process.h"

#include <algorithm>
#include <condition_variable>
#include <cstring>

#include "collectives/transport/transfer_queue.h"
#include "collectives/waiting.h"

namespace lockstep {
namespace {

struct Channel {
  TransferQueue<std::span<const std::byte>> sends;
  TransferQueue<std::span<std::byte>> receives;
};

struct Hub {
  explicit Hub(int ranks) : size(ranks), channels(static_cast<std::size_t>(ranks) * ranks), moved(ranks), gone(ranks) {}

  Channel& channel(int from, int to) { return channels[static_cast<std::size_t>(from) * size + to]; }

  int size;
  std::mutex mutex;
  std::vector<Channel> channels;
  std::vector<std::condition_variable> moved;
  std::vector<bool> gone;  // Whether each rank has left, after which its buffers must not be touched.
};

class InProcessTransport final : public Transport {
 public:
  InProcessTransport(std::shared_ptr<Hub> hub, int rank, Patience limits)
      : hub_(std::move(hub)), rank_(rank), limits_(limits) {}

  ~InProcessTransport() override { InProcessTransport::abandon(); }

  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int size() const override { return hub_->size; }
  [[nodiscard]] std::string name() const override { return "in-process"; }

 private:
  std::uint64_t start_send(int to, std::span<const std::byte> bytes) override {
    const std::scoped_lock lock{hub_->mutex};
    const std::uint64_t number = hub_->channel(rank_, to).sends.push(bytes);
    deliver(rank_, to);
    return number;
  }

  std::uint64_t start_receive(int from, std::span<std::byte> bytes) override {
    const std::scoped_lock lock{hub_->mutex};
    const std::uint64_t number = hub_->channel(from, rank_).receives.push(bytes);
    deliver(from, rank_);
    return number;
  }

  void finish(Transfer transfer) override {
    const Wait wait{limits_, Seconds{0}};
    std::unique_lock lock{hub_->mutex};
    const Channel& channel =
        transfer.outgoing ? hub_->channel(rank_, transfer.peer) : hub_->channel(transfer.peer, rank_);
    try {
      while (!channel.sends.has_finished(transfer.number)) {
        wait.check(rank_, transfer.peer);
        if (hub_->gone[transfer.peer])
          throw PeerError{{PeerError::kLost, rank_, transfer.peer, "it has left the group"}};
        hub_->moved[rank_].wait_for(lock, Wait::kLongestSleep);
      }
    } catch (const GroupError&) {
      leave();
      throw;
    }
  }

  void abandon() override {
    const std::scoped_lock lock{hub_->mutex};
    leave();
  }

  void deliver(int from, int to) {
    auto& [sends, receives] = hub_->channel(from, to);
    if (sends.empty() || receives.empty() || hub_->gone[from] || hub_->gone[to]) return;
    // A difference in size is reported elsewhere, from the signatures or lengths that were sent first.
    std::memcpy(receives.front().data(), sends.front().data(), std::min(sends.front().size(), receives.front().size()));
    sends.pop();
    receives.pop();
    hub_->moved[from == rank_ ? to : from].notify_one();
  }

  void leave() {
    hub_->gone[rank_] = true;
    for (std::condition_variable& moved : hub_->moved) moved.notify_one();
  }

  std::shared_ptr<Hub> hub_;
  int rank_;
  Patience limits_;
};

}  // namespace

std::vector<std::unique_ptr<Transport>> make_in_process_transports(int size, Patience limits) {
  const auto hub = std::make_shared<Hub>(size);
  std::vector<std::unique_ptr<Transport>> transports;
  transports.reserve(size);
  for (int rank = 0; rank < size; ++rank) transports.push_back(std::make_unique<InProcessTransport>(hub, rank, limits));
  return transports;
}

}  // namespace lockstep
