#include "worker/connect/probe_protocol.h"

#include <sys/socket.h>

#include <cerrno>
#include <iomanip>

#include "base/text.h"

namespace lockstep {
namespace {

constexpr std::size_t kLongestMessage = 64 << 10;
constexpr std::string_view kRelease = "lockstep-" LOCKSTEP_VERSION;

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

std::string ProbeOrders::encode() const {
  std::string encoded = text(kRelease, ' ', rank, ' ', size, ' ', gpu);
  for (const auto& [name, value] : variables) encoded += text(std::quoted(name), std::quoted(value));
  return encoded;
}

std::optional<ProbeOrders> ProbeOrders::decode(const std::string& encoded) {
  ProbeOrders orders;
  std::string release;
  std::istringstream in{encoded};
  if (!(in >> release >> orders.rank >> orders.size >> orders.gpu) || release != kRelease) return std::nullopt;
  for (std::string name, value; in >> std::quoted(name) >> std::quoted(value);) orders.variables[name] = value;
  return orders;
}

}  // namespace lockstep
