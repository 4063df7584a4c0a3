#include "coordinator/status/http.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ip/v6_only.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>
#include <list>
#include <thread>

#include "base/error.h"
#include "base/text.h"

namespace lockstep::status {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;

constexpr std::chrono::seconds kRequestTimeout{20};
constexpr std::chrono::milliseconds kPause{200};
constexpr std::size_t kMostConnections = 64;  // The descriptors are shared with a training process.
constexpr std::uint64_t kLongestRequestBody = 4096;
constexpr int kHttp11 = 11;

void close_on_exec(int descriptor) { ::fcntl(descriptor, F_SETFD, FD_CLOEXEC); }

// One request and its reply.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(tcp::socket socket, const HttpServer::Handler& handler)
      : socket_(std::move(socket)), timer_(socket_.get_executor(), kRequestTimeout), handler_(handler) {
    close_on_exec(socket_.native_handle());
    parser_.body_limit(kLongestRequestBody);
  }

  void start() {
    timer_.async_wait([self = shared_from_this()](error_code /*error*/) { self->close(); });
    http::async_read(socket_, buffer_, parser_, [self = shared_from_this()](error_code error, std::size_t /*bytes*/) {
      self->send(error ? HttpReply{.code = 400, .body = "That is not a request which this server takes.\n"}
                       : self->answer());
    });
  }

  void close() {
    error_code ignored;
    ignored = socket_.shutdown(tcp::socket::shutdown_both, ignored);
    timer_.cancel();
  }

 private:
  HttpReply answer() {
    const auto& request = parser_.get();
    if (request.method() != http::verb::get && request.method() != http::verb::head) {
      return {.code = 405, .body = "This page is read-only.\n"};
    }
    const std::string target{request.target()};
    try {
      return handler_({target.substr(0, target.find('?')), std::string{request[http::field::host]}});
    } catch (const std::exception& error) {
      return {.code = 500, .body = text(error.what(), "\n")};
    }
  }

  void send(HttpReply reply) {
    response_.result(reply.code);
    response_.set(http::field::content_type, reply.type);
    response_.set(http::field::cache_control, "no-store");
    response_.set(http::field::allow, "GET, HEAD");
    response_.set("X-Content-Type-Options", "nosniff");
    response_.keep_alive(false);
    response_.content_length(reply.body.size());
    if (parser_.get().method() != http::verb::head) response_.body() = std::move(reply.body);
    http::async_write(socket_, response_,
                      [self = shared_from_this()](error_code /*error*/, std::size_t /*bytes*/) { self->close(); });
  }

  tcp::socket socket_;
  asio::steady_timer timer_;
  const HttpServer::Handler& handler_;
  boost::beast::flat_buffer buffer_;
  http::request_parser<http::string_body> parser_;
  http::response<http::string_body> response_;
};

}  // namespace

class HttpServer::Listener {
 public:
  Listener(const Address& listen, Handler handler) : handler_(std::move(handler)) {
    try {
      bind(tcp::resolver{context_}.resolve(listen.host, text(listen.port)).begin()->endpoint());
    } catch (const boost::system::system_error& error) {
      throw InputError{text("cannot serve the status page on ", listen.spelled(), ": ", error.code().message())};
    }
    close_on_exec(acceptor_.native_handle());
    port = acceptor_.local_endpoint().port();
    accept();
    thread_ = std::jthread{[this] { context_.run(); }};
  }

  // Posting the stop lets a reply in progress go out. shutdown() frees the port even if a forked child has the socket.
  ~Listener() {
    asio::post(context_, [this] { context_.stop(); });
    thread_.join();
    ::shutdown(acceptor_.native_handle(), SHUT_RDWR);
  }

  int port = 0;

 private:
  // As for gRPC, 0.0.0.0 and [::] both mean every address, since a cluster may have only IPv6 or only IPv4.
  void bind(tcp::endpoint place) {
    error_code no_ipv6;
    if (place.address().is_unspecified() && !acceptor_.open(tcp::v6(), no_ipv6)) {
      acceptor_.set_option(asio::ip::v6_only{false});
      place = {tcp::v6(), place.port()};
    } else {
      acceptor_.open(place.protocol());
    }
    acceptor_.set_option(tcp::acceptor::reuse_address{true});
    acceptor_.bind(place);
    acceptor_.listen();
  }

  void accept() {
    acceptor_.async_accept([this](error_code error, tcp::socket socket) {
      if (!error) admit(std::make_shared<Connection>(std::move(socket), handler_));
      // Without a pause, running out of descriptors would make this spin.
      pause_.expires_after(error ? kPause : kPause.zero());
      pause_.async_wait([this](error_code /*error*/) { accept(); });
    });
  }

  // Closes the oldest connection when full, so that idle clients cannot keep a health probe out.
  void admit(const std::shared_ptr<Connection>& connection) {
    open_.remove_if([](const auto& other) { return other.expired(); });
    if (open_.size() >= kMostConnections) {
      open_.front().lock()->close();
      open_.pop_front();
    }
    open_.push_back(connection);
    connection->start();
  }

  Handler handler_;
  asio::io_context context_;
  tcp::acceptor acceptor_{context_};
  asio::steady_timer pause_{context_};
  std::list<std::weak_ptr<Connection>> open_;
  std::jthread thread_;
};

HttpServer::HttpServer(const Address& listen, Handler handler)
    : listener_(std::make_unique<Listener>(listen, std::move(handler))) {}

HttpServer::~HttpServer() = default;

int HttpServer::port() const { return listener_->port; }

HttpReply http_get(const Address& server, const std::string& path, Seconds timeout) {
  const Deadline deadline = Deadline::after(timeout);
  http::request<http::string_body> request{http::verb::get, path, kHttp11};
  request.set(http::field::host, server.spelled());
  boost::beast::flat_buffer buffer;
  http::response<http::string_body> response;
  asio::io_context context;
  tcp::socket socket{context};

  error_code outcome;
  const auto note = [&](error_code error, auto... /*bytes*/) { outcome = error; };
  const auto succeeds = [&] {
    outcome = asio::error::timed_out;
    context.restart();
    context.run_until(deadline.when());
    return !outcome;
  };
  for (const auto& entry : tcp::resolver{context}.resolve(server.host, text(server.port), outcome)) {
    socket.close();
    socket.async_connect(entry.endpoint(), note);
    if (succeeds() || deadline.passed()) break;
  }
  if (!outcome) http::write(socket, request, outcome);  // It fits the socket's buffer.
  if (!outcome) http::async_read(socket, buffer, response, note);
  if (outcome || !succeeds()) throw std::runtime_error{outcome.message()};
  return {response.result_int(), std::string{response[http::field::content_type]}, std::move(response.body())};
}

}  // namespace lockstep::status
