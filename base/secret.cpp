#include "base/secret.h"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <system_error>

namespace lockstep {

std::string random_token() {
  std::array<unsigned char, 16> bytes{};
  if (::getentropy(bytes.data(), bytes.size()) != 0) {
    throw std::system_error{errno, std::generic_category(), "cannot draw the job's token"};
  }
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string token;
  for (const unsigned char byte : bytes) token += {kDigits[byte / 16], kDigits[byte % 16]};
  return token;
}

bool same_token(std::string_view offered, std::string_view expected) {
  if (offered.size() != expected.size()) return false;
  int difference = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) difference |= offered[i] ^ expected[i];
  return difference == 0;
}

}  // namespace lockstep
