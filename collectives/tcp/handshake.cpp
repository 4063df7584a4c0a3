#include "collectives/tcp/handshake.h"

#include <arpa/inet.h>

#include <cstring>

#include "base/error.h"
#include "base/secret.h"
#include "base/text.h"

namespace lockstep {
namespace {

bool is_numeric(const std::string& address) {
  in6_addr parsed{};
  return ::inet_pton(AF_INET, address.c_str(), &parsed) == 1 || ::inet_pton(AF_INET6, address.c_str(), &parsed) == 1;
}

}  // namespace

std::string PeerAddress::encode() const { return text(name, ' ', port, ' ', joined(addresses, " ")); }

PeerAddress PeerAddress::decode(const std::string& encoded) {
  PeerAddress decoded;
  int port = 0;
  std::istringstream in{encoded};
  bool valid = in >> decoded.name >> port && port > 0 && port <= UINT16_MAX;
  decoded.port = static_cast<std::uint16_t>(port);
  for (std::string address; valid && in >> address; decoded.addresses.push_back(address)) valid = is_numeric(address);
  if (!valid) throw GroupError{"a rank's list of its addresses cannot be read. Use one release of Lockstep for all."};
  return decoded;
}

std::string introduction(int rank, std::string_view token) {
  return std::string{reinterpret_cast<const char*>(&rank), sizeof rank}.append(token);
}

std::optional<int> introduced_rank(std::string_view heard, std::string_view token) {
  int rank = 0;
  if (heard.size() < sizeof rank || !same_token(heard.substr(sizeof rank), token)) return std::nullopt;
  std::memcpy(&rank, heard.data(), sizeof rank);
  return rank;
}

}  // namespace lockstep
