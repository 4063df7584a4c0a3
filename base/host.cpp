#include "base/host.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <filesystem>
#include <fstream>
#include <map>
#include <memory>
#include <tuple>

#include "base/text.h"

namespace lockstep {
namespace {

bool leads_outward(const ifaddrs& entry) {
  if (entry.ifa_addr == nullptr || (entry.ifa_flags & (IFF_UP | IFF_LOOPBACK)) != IFF_UP) return false;
  if (entry.ifa_addr->sa_family != AF_INET6) return entry.ifa_addr->sa_family == AF_INET;
  return !IN6_IS_ADDR_LINKLOCAL(&reinterpret_cast<const sockaddr_in6*>(entry.ifa_addr)->sin6_addr);
}

// Ranks an interface: greater is better. Hardware comes first, since bridges and tunnels report meaningless speeds.
std::tuple<bool, bool, int> merit_of(const ifaddrs& entry) {
  const std::filesystem::path folder = std::filesystem::path{"/sys/class/net"} / entry.ifa_name;
  std::error_code unreadable;
  const bool hardware = exists(folder / "device", unreadable) || exists(folder / "bonding", unreadable);
  int megabits = 0;
  std::ifstream{folder / "speed"} >> megabits;
  return {entry.ifa_addr->sa_family == AF_INET, hardware, megabits};
}

}  // namespace

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  return ::gethostname(name.data(), HOST_NAME_MAX) == 0 ? name.data() : "unnamed";
}

std::string kernel_identity() {
  std::string boot;
  std::ifstream{"/proc/sys/kernel/random/boot_id"} >> boot;
  return boot.empty() ? host_name() : boot;
}

std::string namespace_identity(const char* kind) {
  std::error_code unreadable;
  return std::filesystem::read_symlink(text("/proc/self/ns/", kind), unreadable).string();
}

std::string network_identity() { return text(host_name(), ' ', kernel_identity(), ' ', namespace_identity("net")); }

std::vector<std::string> outward_addresses() {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) return {};
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner{first, ::freeifaddrs};
  std::multimap<std::tuple<bool, bool, int>, const ifaddrs*, std::greater<>> outward;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (leads_outward(*entry)) outward.emplace(merit_of(*entry), entry);
  }
  std::vector<std::string> addresses;
  for (const auto& [merit, entry] : outward) {
    const socklen_t length = entry->ifa_addr->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
    std::array<char, NI_MAXHOST> spelled{};
    if (::getnameinfo(entry->ifa_addr, length, spelled.data(), spelled.size(), nullptr, 0, NI_NUMERICHOST) == 0) {
      addresses.emplace_back(spelled.data());
    }
  }
  return addresses;
}

std::vector<pid_t> ancestors() {
  std::vector<pid_t> found;
  for (pid_t process = ::getppid(); process > 0;) {
    found.push_back(process);
    std::ifstream status{"/proc/" + std::to_string(process) + "/status"};
    process = 0;
    for (std::string line; std::getline(status, line);) {
      if (line.starts_with("PPid:")) process = std::stoi(line.substr(line.find(':') + 1));
    }
  }
  return found;
}

void allow_many_open_files() {
  constexpr rlim_t kEnough = 1 << 18;  // A container's hard limit may be 2^30, and a child may loop over them all.
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= kEnough) return;
  limit.rlim_cur = std::min(kEnough, limit.rlim_max);
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace lockstep
