// What two ranks say before a TCP connection carries data.
//
// The listener speaks first, with the random name on its card. So a caller that tries several addresses knows which one
// leads to its peer, and shows the token to nobody else. The caller introduces itself, and one byte tells it the
// verdict. All three have a fixed length, so nothing that a stranger sends decides how much is read.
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

inline constexpr char kWelcome = '+';
inline constexpr char kUnwelcome = '-';

}  // namespace lockstep
