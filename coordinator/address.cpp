#include "coordinator/address.h"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <charconv>
#include <cstdint>
#include <memory>
#include <system_error>

#include "base/error.h"
#include "base/file_descriptor.h"
#include "base/text.h"

namespace lockstep {
namespace {

struct FreeResolved {
  void operator()(addrinfo* list) const noexcept { ::freeaddrinfo(list); }
};

std::unique_ptr<addrinfo, FreeResolved> resolve(const Address& address) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  if (const int error = ::getaddrinfo(address.host.c_str(), text(address.port).c_str(), &hints, &list); error != 0) {
    throw InputError{text("cannot listen on ", address.spelled(), ": ", ::gai_strerror(error), ".")};
  }
  return std::unique_ptr<addrinfo, FreeResolved>{list};
}

bool stays_on_this_host(const addrinfo& entry) {
  if (entry.ai_family == AF_INET) {
    return ntohl(reinterpret_cast<const sockaddr_in*>(entry.ai_addr)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
  }
  return IN6_IS_ADDR_LOOPBACK(&reinterpret_cast<const sockaddr_in6*>(entry.ai_addr)->sin6_addr);
}

int bind_error(const addrinfo& entry) {
  const FileDescriptor probe{::socket(entry.ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  const int on = 1;  // SO_REUSEADDR, so that the last job's closed connections do not block the port.
  const bool bound = probe && ::setsockopt(probe.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
                     ::bind(probe.get(), entry.ai_addr, entry.ai_addrlen) == 0;
  return bound ? 0 : errno;
}

}  // namespace

Address Address::parse(std::string_view spelled) {
  const std::size_t colon = spelled.rfind(':');
  std::string_view host = spelled.substr(0, colon);
  const std::string_view digits = colon == std::string_view::npos ? "" : spelled.substr(colon + 1);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);

  const std::string_view marks = bracketed ? ".-_:%" : ".-_";
  const bool named = !host.empty() && std::ranges::all_of(host, [&](char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) != 0 || marks.find(letter) != std::string_view::npos;
  });
  std::uint16_t port = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), port);
  if (!named || error != std::errc{} || end != digits.end()) {
    throw InputError{text("the coordinator's address ", in_quotes(spelled),
                          " is not of the form HOST:PORT, as in node-a:7000 or [::1]:7000.")};
  }
  return {std::string{host}, port};
}

std::string Address::spelled() const {
  return host.find(':') == std::string::npos ? text(host, ':', port) : text('[', host, "]:", port);
}

bool is_loopback(const Address& address) {
  const auto list = resolve(address);
  for (const addrinfo* entry = list.get(); entry != nullptr; entry = entry->ai_next) {
    if (!stays_on_this_host(*entry)) return false;
  }
  return true;
}

void require_bindable(const Address& address) {
  const auto list = resolve(address);
  bool any_bound = false;
  int error = 0;
  for (const addrinfo* entry = list.get(); entry != nullptr; entry = entry->ai_next) {
    error = bind_error(*entry);
    if (error == EADDRINUSE) {
      throw InputError{text("cannot listen on ", address.spelled(),
                            ": the port is taken, perhaps by another job's coordinator. Choose another port.")};
    }
    any_bound = any_bound || error == 0;
  }
  if (!any_bound) {
    throw InputError{text("cannot listen on ", address.spelled(), ": ", std::generic_category().message(error),
                          ". Give an address of this host, or 0.0.0.0 for all of them.")};
  }
}

}  // namespace lockstep
