#include "collectives/tcp/tcp_transport.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <system_error>

#include "base/text.h"
#include "collectives/tcp/mesh.h"
#include "collectives/transport/transfer_queue.h"
#include "collectives/waiting.h"

namespace lockstep {
namespace {

class TcpTransport final : public Transport {
 public:
  TcpTransport(Bootstrap& bootstrap, const Topology& topology, const ConnectOptions& options, Log& log)
      : rank_(bootstrap.rank()),
        limits_(options.patience),
        spin_(topology.spin),
        loopbacks_(topology.loopbacks),
        mesh_(bootstrap, topology, options, log),
        peers_(bootstrap.size()) {}

  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] int size() const override { return static_cast<int>(peers_.size()); }
  [[nodiscard]] std::string name() const override { return "tcp"; }

  [[nodiscard]] bool has_arrivals() override {
    return std::ranges::any_of(peers_, [](const Peer& peer) {
      char first = 0;
      return peer.connection.socket && ::recv(peer.connection.socket.get(), &first, 1, MSG_PEEK) == 1;
    });
  }

 private:
  struct Peer {
    TcpConnection connection;
    TransferQueue<std::span<const std::byte>> sends;
    TransferQueue<std::span<std::byte>> receives;
    int low_water = 1;  // SO_RCVLOWAT: the bytes that must have arrived to end a sleep.

    [[nodiscard]] bool idle() const { return sends.empty() && receives.empty(); }
  };

  std::uint64_t start_send(int to, std::span<const std::byte> bytes) override {
    const std::uint64_t number = queue_send(to, bytes);
    if (peers_[to].connection.socket) write(to);  // The peer can start on it while this rank does other work.
    return number;
  }

  std::uint64_t queue_send(int to, std::span<const std::byte> bytes) override {
    return mark_busy(to).sends.push(bytes);
  }

  std::uint64_t start_receive(int from, std::span<std::byte> bytes) override {
    return mark_busy(from).receives.push(bytes);
  }

  Peer& mark_busy(int rank) {
    if (std::ranges::find(busy_, rank) == busy_.end()) busy_.push_back(rank);
    return peers_[rank];
  }

  void finish(Transfer transfer) override {
    const Peer& peer = peers_[transfer.peer];
    const auto finished = [&] {
      return transfer.outgoing ? peer.sends.has_finished(transfer.number) : peer.receives.has_finished(transfer.number);
    };
    // Between hosts, bytes arrive packet by packet. Spinning again after each one would never free the core.
    const bool on_loopback = loopbacks_[transfer.peer] == loopbacks_[rank_];
    bool may_spin = true;
    Wait wait{limits_, spin_};
    while (!finished()) {
      throw_if_aborted(limits_);
      if (advance()) {
        wait.note_progress();
        may_spin = on_loopback;
      } else if (!may_spin || !wait.spin()) {
        wait.check(rank_, transfer.peer);
        sleep();
      }
    }
  }

  // Returns whether anything moved.
  bool advance() {
    std::erase_if(busy_, [&](int rank) { return peers_[rank].idle(); });
    bool moved = false;
    for (const int rank : busy_) {
      TcpConnection& connection = peers_[rank].connection;
      if (!connection.socket) connection = mesh_.try_connect(rank);
      if (!connection.socket) continue;
      moved |= write(rank);
      moved |= read(rank);
    }
    return moved;
  }

  bool write(int rank) {
    return move_some(rank, peers_[rank].sends,
                     [](int socket, msghdr& pieces) { return ::sendmsg(socket, &pieces, MSG_NOSIGNAL); });
  }

  bool read(int rank) {
    return move_some(rank, peers_[rank].receives,
                     [](int socket, msghdr& pieces) { return ::recvmsg(socket, &pieces, 0); });
  }

  // One system call moves a transfer together with the signature and the length that precede it.
  template <class Queue, class Call>
  bool move_some(int rank, Queue& queue, Call call) {
    if (queue.empty()) return false;
    std::array<iovec, 3> pieces{};
    msghdr message{.msg_iov = pieces.data()};
    for (const auto bytes : queue.pending()) {
      pieces[message.msg_iovlen++] = {const_cast<std::byte*>(bytes.data()), bytes.size()};
      if (message.msg_iovlen == pieces.size() || bytes.size() > sizeof(CallSignature)) break;
    }
    const TcpConnection& connection = peers_[rank].connection;
    const ssize_t moved = call(connection.socket.get(), message);
    if (moved < 0 && (errno == EAGAIN || errno == EINTR)) return false;
    if (moved <= 0) {
      const std::string why = moved == 0 ? "it closed the connection" : std::generic_category().message(errno);
      throw PeerError{{PeerError::kLost, rank_, rank, text(connection.address, ": ", why)}};
    }
    for (auto left = static_cast<std::size_t>(moved); left > 0;) {
      const std::size_t taken = std::min(left, queue.front().size());
      left -= taken;
      queue.front() = queue.front().subspan(taken);
      if (queue.front().empty()) queue.pop();
    }
    return true;
  }

  // Each wake-up interrupts the thread that shares this core, so wake only for more than a single packet.
  static void wake_only_for(Peer& peer, std::size_t awaited_bytes) {
    const int bytes = static_cast<int>(std::min<std::size_t>(awaited_bytes, 256 << 10));
    if (std::exchange(peer.low_water, bytes) == bytes) return;
    ::setsockopt(peer.connection.socket.get(), SOL_SOCKET, SO_RCVLOWAT, &bytes, sizeof bytes);
  }

  void sleep() {
    int milliseconds = static_cast<int>(Wait::kLongestSleep.count() * 1000);
    watched_.clear();
    for (const int rank : busy_) {
      Peer& peer = peers_[rank];
      if (!peer.connection.socket) {
        milliseconds = 1;  // A connection that is still being made has to be polled.
        continue;
      }
      if (!peer.receives.empty()) wake_only_for(peer, peer.receives.front().size());
      const int events = (peer.sends.empty() ? 0 : POLLOUT) | (peer.receives.empty() ? 0 : POLLIN);
      watched_.push_back({.fd = peer.connection.socket.get(), .events = static_cast<short>(events)});
    }
    ::poll(watched_.data(), watched_.size(), milliseconds);
  }

  int rank_;
  Patience limits_;
  Seconds spin_;
  std::vector<std::string> loopbacks_;
  Mesh mesh_;
  std::vector<Peer> peers_;
  std::vector<int> busy_;  // The peers that may have unfinished transfers.
  std::vector<pollfd> watched_;
};

}  // namespace

std::unique_ptr<Transport> make_tcp_transport(Bootstrap& bootstrap, const Topology& topology,
                                              const ConnectOptions& options, Log& log) {
  return std::make_unique<TcpTransport>(bootstrap, topology, options, log);
}

}  // namespace lockstep
