#pragma once

#include <string>
#include <string_view>

namespace lockstep {

struct Address {
  std::string host;  // A name, or an IP address without brackets.
  int port = 0;      // To a listener, zero means any free one.

  static Address parse(std::string_view spelled);  // "node-a:7000", "[::1]:7000". Throws InputError.
  static Address loopback(int port = 0) { return {"127.0.0.1", port}; }

  [[nodiscard]] std::string spelled() const;
};

// Whether only this host can reach it. Throws InputError if the name does not resolve.
bool is_loopback(const Address& address);

// Throws InputError, with the system's reason, if the address cannot be bound. gRPC would settle for any one of a
// name's addresses, even while another job holds the port on the others.
void require_bindable(const Address& address);

}  // namespace lockstep
