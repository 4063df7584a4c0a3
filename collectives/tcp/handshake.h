// The handshake that precedes the data on a TCP connection between two ranks.
//
// The listener first sends the random name from its PeerAddress. A client that tries several addresses thus learns
// which one leads to its peer, and sends the token to nobody else. The client sends its rank and the token, and gets
// one byte in reply. All three messages have a fixed length, so an outsider cannot control how much is read.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

// How to reach a rank. It travels over the bootstrap.
struct PeerAddress {
  std::string name;
  std::uint16_t port = 0;
  std::vector<std::string> addresses;  // Numeric, best first.

  [[nodiscard]] std::string encode() const;
  static PeerAddress decode(const std::string& encoded);  // Throws GroupError.
};

std::string introduction(int rank, std::string_view token);
std::optional<int> introduced_rank(std::string_view heard, std::string_view token);  // None without that token.

inline constexpr char kAccepted = '+';
inline constexpr char kRefused = '-';

}  // namespace lockstep
