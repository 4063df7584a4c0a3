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

namespace lockstep {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;

// Each of a peer's addresses gets this head start over the next, so the preferred one wins if it works.
constexpr std::chrono::milliseconds kHeadStart{200};
constexpr std::size_t kMostUnknownCallers = 256;  // Beyond the group's size. The oldest is dropped.
constexpr int kMostEventsAtOnce = 64;             // So that a stream of strangers cannot hold up the caller.
constexpr int kMostWarnings = 3;

// A connection that is not yet known to lead to a peer.
struct Call {
  explicit Call(tcp::socket from) : socket(std::move(from)), timer(socket.get_executor()) {}

  tcp::socket socket;
  asio::steady_timer timer;
  tcp::endpoint remote;
  std::string heard;
};

struct Peer {
  std::string name;
  std::uint16_t port = 0;
  std::vector<std::string> addresses;
  std::vector<std::shared_ptr<Call>> attempts;
  std::vector<std::string> failures;
  const Call* chosen = nullptr;  // Among the attempts.
  bool connected = false;
  Connection connection;
};

}  // namespace

class Mesh::State {
 public:
  State(Bootstrap& bootstrap, const Topology& topology, const ConnectOptions& options, Log& log)
      : rank_(bootstrap.rank()), token_(options.token), log_(log), peers_(bootstrap.size()) {
    const std::string& my_loopback = topology.loopbacks[rank_];
    const bool one_host = std::ranges::count(topology.loopbacks, my_loopback) == bootstrap.size();
    listen(one_host);
    const std::vector<std::string> mine = one_host ? std::vector<std::string>{} : outward_addresses();
    const std::vector<std::string> cards =
        bootstrap.all_gather(PeerAddress{name_, acceptor_.local_endpoint().port(), mine}.encode());
    for (int rank = 0; rank < bootstrap.size(); ++rank) {
      Peer& peer = peers_[rank];
      const PeerAddress card = PeerAddress::decode(cards[rank]);
      peer.name = card.name;
      peer.port = card.port;
      std::vector<std::string> also_mine;  // Every Docker host has 172.17.0.1, say. These go last: they lead back here.
      for (const std::string& address : card.addresses) {
        (std::ranges::count(mine, address) == 0 ? peer.addresses : also_mine).push_back(address);
      }
      peer.addresses.insert(peer.addresses.end(), also_mine.begin(), also_mine.end());
      if (topology.loopbacks[rank] == my_loopback) peer.addresses = {"127.0.0.1"};
    }
    accept();
  }

  Connection try_connect(int rank) {
    Peer& peer = peers_[rank];
    const bool dials = rank < rank_;
    if (dials && !peer.connected && peer.attempts.empty()) dial(rank);
    for (int events = 0; events < kMostEventsAtOnce && context_.poll_one() > 0;) ++events;
    if (dials && !peer.connected && peer.failures.size() == peer.addresses.size()) {
      throw GroupError{text("rank ", rank_, " cannot reach rank ", rank, " (",
                            peer.failures.empty() ? "it has no address of its own" : joined(peer.failures, "; "),
                            "). Check that it is running, and that no firewall stands between the hosts.")};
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
      const bool out_of_room = error == asio::error::no_descriptors || error.value() == ENFILE ||
                               error == asio::error::no_buffer_space || error == asio::error::no_memory;
      if (out_of_room && callers_.empty()) {
        throw GroupError{
            text("rank ", rank_, " cannot accept a peer's connection: ", error.message(), ". Raise `ulimit -n`.")};
      }
      if (out_of_room) drop_oldest_caller();
      if (!error) greet(std::make_shared<Call>(std::move(socket)));  // Any other error is that one caller's.
      accept();
    });
  }

  void drop_oldest_caller() {
    callers_.front()->socket.close();
    callers_.pop_front();
  }

  // The caller answers with its rank and the token.
  void greet(const std::shared_ptr<Call>& call) {
    error_code error;
    call->remote = call->socket.remote_endpoint(error);
    if (!error) asio::write(call->socket, asio::buffer(name_), error);  // An empty socket has room for it.
    if (error) return;
    if (callers_.size() >= peers_.size() + kMostUnknownCallers) drop_oldest_caller();
    callers_.push_back(call);
    call->heard.resize(introduction(rank_, token_).size());
    asio::async_read(call->socket, asio::buffer(call->heard), [this, call](error_code failure, std::size_t) {
      callers_.remove(call);
      if (!failure && call->socket.is_open()) judge(*call);
    });
  }

  void judge(Call& call) {
    const std::optional<int> rank = introduced_rank(call.heard, token_);
    const bool welcome = rank && *rank > rank_ && *rank < std::ssize(peers_) && !peers_[*rank].connected;
    error_code error;
    asio::write(call.socket, asio::buffer(welcome ? &kWelcome : &kUnwelcome, 1), error);
    if (welcome && !error) establish(*rank, call);
    if (welcome || ++strangers_ > kMostWarnings) return;
    log_.warn(text("rank ", rank_, " dropped a connection from ", call.remote, ", which is not of this job",
                   strangers_ == kMostWarnings ? ". It will drop further ones in silence." : ""));
  }

  void dial(int rank) {
    Peer& peer = peers_[rank];
    for (const std::string& address : peer.addresses) {
      const auto call = std::make_shared<Call>(tcp::socket{context_});
      call->remote = {asio::ip::make_address(address), peer.port};
      call->timer.expires_after(kHeadStart * peer.attempts.size());
      call->timer.async_wait([this, rank, call](error_code /*cancelled*/) { ring(rank, call); });
      peer.attempts.push_back(call);
    }
  }

  void ring(int rank, const std::shared_ptr<Call>& call) {
    if (peers_[rank].connected) return;
    call->socket.async_connect(call->remote, [this, rank, call](error_code error) {
      if (error) return note_failure(rank, *call, error.message());
      call->heard.resize(peers_[rank].name.size());
      asio::async_read(call->socket, asio::buffer(call->heard),
                       [this, rank, call](error_code failure, std::size_t) { answer(rank, call, failure); });
    });
  }

  void answer(int rank, const std::shared_ptr<Call>& call, error_code error) {
    Peer& peer = peers_[rank];
    if (peer.connected) return;
    if (error) return note_failure(rank, *call, error.message());
    if (call->heard != peer.name) return note_failure(rank, *call, "another program answered");
    // Two addresses may both lead there, and both ends must keep the same one.
    if (peer.chosen == nullptr) peer.chosen = call.get();
    if (peer.chosen != call.get()) return note_failure(rank, *call, "another address answered first");
    asio::write(call->socket, asio::buffer(introduction(rank_, token_)), error);  // A failure shows in the read.
    call->heard.resize(1);
    asio::async_read(call->socket, asio::buffer(call->heard), [this, rank, call](error_code failure, std::size_t) {
      if (failure) {  // The peer may have dropped it unheard, among too many strangers.
        call->socket.close();
        return ring(rank, call);
      }
      if (call->heard.front() != kWelcome) return note_failure(rank, *call, "it refused this rank's token");
      log_.detail(text("rank ", rank_, " reaches rank ", rank, " at ", call->remote));
      establish(rank, *call);
    });
  }

  void note_failure(int rank, const Call& call, const std::string& why) {
    peers_[rank].failures.push_back(text(call.remote, ": ", why));
  }

  // Takes the socket out of Asio's reactor, which would otherwise be told of every packet.
  void establish(int rank, Call& call) {
    Peer& peer = peers_[rank];
    call.socket.set_option(tcp::no_delay{true});
    call.socket.non_blocking(true);
    peer.connected = true;
    peer.connection = {FileDescriptor{call.socket.release()}, text(call.remote)};
    ::fcntl(peer.connection.socket.get(), F_SETFD, FD_CLOEXEC);
    for (const std::shared_ptr<Call>& other : std::exchange(peer.attempts, {})) {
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
  std::list<std::shared_ptr<Call>> callers_;
  std::int64_t strangers_ = 0;
};

Mesh::Mesh(Bootstrap& bootstrap, const Topology& topology, const ConnectOptions& options, Log& log)
    : state_(std::make_unique<State>(bootstrap, topology, options, log)) {}

Mesh::~Mesh() = default;

Connection Mesh::try_connect(int peer) { return state_->try_connect(peer); }

}  // namespace lockstep
