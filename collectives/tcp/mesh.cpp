#include "collectives/tcp/mesh.h"

#include <fcntl.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ip/v6_only.hpp>
#include <boost/asio/read.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/write.hpp>
#include <climits>
#include <list>

#include "base/host.h"
#include "base/secret.h"
#include "base/text.h"
#include "collectives/tcp/handshake.h"
#include "collectives/waiting.h"

namespace lockstep {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;

// Each of a peer's addresses gets this head start over the next, so the preferred one wins if it works.
constexpr std::chrono::milliseconds kHeadStart{200};
constexpr std::size_t kMostUnauthenticated = 256;  // Beyond the group's size. The oldest is dropped.
constexpr int kMostEventsAtOnce = 64;              // So that a flood of connections cannot block try_connect().
constexpr int kMostWarnings = 3;

// A connection that is not yet known to lead to a peer.
struct Handshake {
  explicit Handshake(tcp::socket from) : socket(std::move(from)), timer(socket.get_executor()) {}

  tcp::socket socket;
  asio::steady_timer timer;
  tcp::endpoint remote;
  std::string received;
};

struct Peer {
  std::string name;
  std::uint16_t port = 0;
  std::vector<std::string> addresses;
  std::vector<std::shared_ptr<Handshake>> attempts;
  std::vector<std::string> failures;
  const Handshake* chosen = nullptr;  // Among the attempts.
  bool connected = false;
  TcpConnection connection;
};

}  // namespace

class Mesh::State {
 public:
  State(Bootstrap& bootstrap, const Topology& topology, const ConnectOptions& options, Log& log)
      : rank_(bootstrap.rank()), token_(options.token), log_(log), peers_(bootstrap.size()) {
    const std::string& my_loopback = topology.loopbacks[rank_];
    const bool one_host = std::ranges::count(topology.loopbacks, my_loopback) == bootstrap.size();
    allow_many_open_files();
    listen(one_host);
    const std::vector<std::string> mine = one_host ? std::vector<std::string>{} : outward_addresses();
    const std::vector<std::string> encoded =
        bootstrap.all_gather(PeerAddress{name_, acceptor_.local_endpoint().port(), mine}.encode());
    for (int rank = 0; rank < bootstrap.size(); ++rank) {
      Peer& peer = peers_[rank];
      const PeerAddress advertised = PeerAddress::decode(encoded[rank]);
      peer.name = advertised.name;
      peer.port = advertised.port;
      std::vector<std::string> also_mine;  // Try addresses that this host has too, like Docker's 172.17.0.1, last.
      for (const std::string& address : advertised.addresses) {
        (std::ranges::count(mine, address) == 0 ? peer.addresses : also_mine).push_back(address);
      }
      peer.addresses.insert(peer.addresses.end(), also_mine.begin(), also_mine.end());
      if (topology.loopbacks[rank] == my_loopback) peer.addresses = {"127.0.0.1"};
    }
    accept();
  }

  TcpConnection try_connect(int rank) {
    Peer& peer = peers_[rank];
    const bool dials = rank < rank_;
    if (dials && !peer.connected && peer.attempts.empty()) dial(rank);
    for (int events = 0; events < kMostEventsAtOnce && context_.poll_one() > 0;) ++events;
    if (dials && !peer.connected && peer.failures.size() == peer.addresses.size()) {
      throw PeerError{{PeerError::kUnreachable, rank_, rank,
                       peer.failures.empty() ? "it has no address of its own" : joined(peer.failures, "; ")}};
    }
    return std::move(peer.connection);
  }

 private:
  void listen(bool on_loopback) {
    error_code no_ipv6;
    if (!on_loopback && !acceptor_.open(tcp::v6(), no_ipv6)) {
      acceptor_.set_option(asio::ip::v6_only{false});
      acceptor_.bind({tcp::v6(), 0});
    } else {
      acceptor_.open(tcp::v4());
      acceptor_.bind({on_loopback ? asio::ip::address_v4::loopback() : asio::ip::address_v4::any(), 0});
    }
    ::fcntl(acceptor_.native_handle(), F_SETFD, FD_CLOEXEC);
    acceptor_.listen(INT_MAX);  // As many as the kernel allows. The default is 128 in an old glibc's headers.
  }

  void accept() {
    acceptor_.async_accept([this](error_code error, tcp::socket socket) {
      const bool exhausted = error == asio::error::no_descriptors || error.value() == ENFILE ||
                             error == asio::error::no_buffer_space || error == asio::error::no_memory;
      if (exhausted && incoming_.empty()) {
        throw PeerError{{.kind = PeerError::kCannotAccept, .rank = rank_, .cause = error.message()}};
      }
      if (exhausted) drop_oldest_incoming();
      if (!error) send_name(std::make_shared<Handshake>(std::move(socket)));  // Other errors concern only one client.
      accept();
    });
  }

  void drop_oldest_incoming() {
    incoming_.front()->socket.close();
    incoming_.pop_front();
  }

  // Sends this rank's name. The client answers with its rank and the token.
  void send_name(const std::shared_ptr<Handshake>& handshake) {
    error_code error;
    handshake->remote = handshake->socket.remote_endpoint(error);
    if (!error) asio::write(handshake->socket, asio::buffer(name_), error);  // Cannot block: the buffer is empty.
    if (error) return;
    if (incoming_.size() >= peers_.size() + kMostUnauthenticated) drop_oldest_incoming();
    incoming_.push_back(handshake);
    handshake->received.resize(introduction(rank_, token_).size());
    asio::async_read(handshake->socket, asio::buffer(handshake->received),
                     [this, handshake](error_code failure, std::size_t) {
                       incoming_.remove(handshake);
                       if (!failure && handshake->socket.is_open()) authenticate(*handshake);
                     });
  }

  void authenticate(Handshake& handshake) {
    const std::optional<int> rank = introduced_rank(handshake.received, token_);
    const bool accepted = rank && *rank > rank_ && *rank < std::ssize(peers_) && !peers_[*rank].connected;
    error_code error;
    asio::write(handshake.socket, asio::buffer(accepted ? &kAccepted : &kRefused, 1), error);
    if (accepted && !error) establish(*rank, handshake);
    if (accepted || ++rejected_ > kMostWarnings) return;
    log_.warn(text("rank ", rank_, " dropped a connection from ", handshake.remote, ", which is not of this job",
                   rejected_ == kMostWarnings ? ". It will drop further ones in silence." : ""));
  }

  void dial(int rank) {
    Peer& peer = peers_[rank];
    for (const std::string& address : peer.addresses) {
      const auto handshake = std::make_shared<Handshake>(tcp::socket{context_});
      handshake->remote = {asio::ip::make_address(address), peer.port};
      handshake->timer.expires_after(kHeadStart * peer.attempts.size());
      handshake->timer.async_wait([this, rank, handshake](error_code /*cancelled*/) { try_address(rank, handshake); });
      peer.attempts.push_back(handshake);
    }
  }

  void try_address(int rank, const std::shared_ptr<Handshake>& handshake) {
    if (peers_[rank].connected) return;
    handshake->socket.async_connect(handshake->remote, [this, rank, handshake](error_code error) {
      if (error) return note_failure(rank, *handshake, error.message());
      handshake->received.resize(peers_[rank].name.size());
      asio::async_read(
          handshake->socket, asio::buffer(handshake->received),
          [this, rank, handshake](error_code failure, std::size_t) { check_name(rank, handshake, failure); });
    });
  }

  void check_name(int rank, const std::shared_ptr<Handshake>& handshake, error_code error) {
    Peer& peer = peers_[rank];
    if (peer.connected) return;
    if (error) return note_failure(rank, *handshake, error.message());
    if (handshake->received != peer.name) return note_failure(rank, *handshake, "another program answered");
    // Two addresses may both lead to the peer, and both ends must keep the same connection.
    if (peer.chosen == nullptr) peer.chosen = handshake.get();
    if (peer.chosen != handshake.get()) return note_failure(rank, *handshake, "another address answered first");
    asio::write(handshake->socket, asio::buffer(introduction(rank_, token_)), error);  // A failure shows in the read.
    handshake->received.resize(1);
    asio::async_read(handshake->socket, asio::buffer(handshake->received),
                     [this, rank, handshake](error_code failure, std::size_t) {
                       if (failure) {  // A peer flooded with connections may have dropped this one unread.
                         handshake->socket.close();
                         return try_address(rank, handshake);
                       }
                       if (handshake->received.front() != kAccepted)
                         return note_failure(rank, *handshake, "it refused this rank's token");
                       log_.detail(text("rank ", rank_, " reaches rank ", rank, " at ", handshake->remote));
                       establish(rank, *handshake);
                     });
  }

  void note_failure(int rank, const Handshake& handshake, const std::string& why) {
    peers_[rank].failures.push_back(text(handshake.remote, ": ", why));
  }

  // Takes the socket out of Asio's reactor, which would otherwise get an event for every packet.
  void establish(int rank, Handshake& handshake) {
    Peer& peer = peers_[rank];
    handshake.socket.set_option(tcp::no_delay{true});
    handshake.socket.non_blocking(true);
    peer.connected = true;
    peer.connection = {FileDescriptor{handshake.socket.release()}, text(handshake.remote)};
    ::fcntl(peer.connection.socket.get(), F_SETFD, FD_CLOEXEC);
    for (const std::shared_ptr<Handshake>& other : std::exchange(peer.attempts, {})) {
      other->timer.cancel();
      other->socket.close();
    }
  }

  int rank_;
  std::string token_;
  std::string name_ = random_token();
  Log& log_;
  asio::io_context context_{1};
  tcp::acceptor acceptor_{context_};
  std::vector<Peer> peers_;
  std::list<std::shared_ptr<Handshake>> incoming_;
  std::int64_t rejected_ = 0;
};

Mesh::Mesh(Bootstrap& bootstrap, const Topology& topology, const ConnectOptions& options, Log& log)
    : state_(std::make_unique<State>(bootstrap, topology, options, log)) {}

Mesh::~Mesh() = default;

TcpConnection Mesh::try_connect(int peer) { return state_->try_connect(peer); }

}  // namespace lockstep
