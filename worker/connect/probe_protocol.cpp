#include "worker/connect/probe_protocol.h"

#include <sys/socket.h>

#include <cerrno>

namespace lockstep {
namespace {

constexpr std::size_t kLongestMessage = 64 << 10;

}  // namespace

void ProbeMessage::send(int socket) const {
  const std::string bytes = static_cast<char>(kind) + body;
  while (::send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL) < 0 && errno == EINTR) {
  }
}

std::optional<ProbeMessage> ProbeMessage::receive(int socket) {
  std::string bytes(kLongestMessage, '\0');
  ssize_t length = 0;
  while ((length = ::recv(socket, bytes.data(), bytes.size(), 0)) < 0 && errno == EINTR) {
  }
  if (length <= 0) return std::nullopt;
  return ProbeMessage{static_cast<Kind>(bytes.front()), bytes.substr(1, length - 1)};
}

}  // namespace lockstep
