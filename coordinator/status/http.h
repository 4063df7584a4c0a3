// As much of HTTP as the status page needs. Boost.Beast stays behind this header.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "base/clock.h"
#include "coordinator/address.h"

namespace lockstep::status {

struct HttpRequest {
  std::string path;  // Without its query.
  std::string host;  // The Host header.
};

struct HttpReply {
  unsigned code = 200;
  std::string type = "text/plain; charset=utf-8";
  std::string body;
};

// Answers GET and HEAD, and nothing else, on one thread of its own. A slow or silent client holds up no other.
class HttpServer {
 public:
  using Handler = std::function<HttpReply(const HttpRequest&)>;

  HttpServer(const Address& listen, Handler handler);  // Throws InputError.
  ~HttpServer();

  [[nodiscard]] int port() const;

 private:
  class Listener;
  std::unique_ptr<Listener> listener_;
};

// Ignores any proxy. Throws std::runtime_error with the reason.
HttpReply http_get(const Address& server, const std::string& path, Seconds timeout);

}  // namespace lockstep::status
