#include "worker/membership/rendezvous.h"

#include <arpa/inet.h>

#include <algorithm>

#include "base/error.h"
#include "base/host.h"
#include "base/text.h"
#include "coordinator/token.h"
#include "worker/membership/secret_file.h"

namespace lockstep {
namespace {

// Passing a secret takes two more exchanges, which earlier releases do not know. So rank 0 offers one only if every
// other rank has asked, after its network's identity. Rank 0's own stays bare, as those releases compare theirs with
// it.
constexpr std::string_view kAsksForSecret = " asks for a secret";
constexpr std::string_view kOffersSecret = "the secret is in ";

// Returns how many ranks have asked.
int strip_requests(std::vector<std::string>& networks) {
  int requests = 0;
  for (std::string& network : networks) {
    if (!network.ends_with(kAsksForSecret)) continue;
    network.resize(network.size() - kAsksForSecret.size());
    ++requests;
  }
  return requests;
}

// Does not resolve the name: a host's own name often means 127.0.1.1 there, and a real address elsewhere.
bool means_this_host(const std::string& host) {
  in_addr address{};
  if (::inet_pton(AF_INET, host.c_str(), &address) == 1) return ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET;
  return host == "localhost" || host == "::1";
}

}  // namespace

std::string CoordinatorAddress::encode() const { return text(port, ' ', random, ' ', joined(hosts, " ")); }

CoordinatorAddress CoordinatorAddress::decode(const std::string& encoded) {
  CoordinatorAddress announced;
  std::istringstream words{encoded};
  if (!(words >> announced.port >> announced.random) || announced.port < 1 || announced.port > UINT16_MAX) {
    throw InputError{encoded};
  }
  // Each host is checked, so that nothing but a host name can get into gRPC's target.
  for (std::string host; words >> host;) announced.hosts.push_back(Address::parse(Address{host, 1}.spelled()).host);
  return announced;
}

Rendezvous host_coordinator_in_rank_zero(Bootstrap& bootstrap, std::string secret, const std::filesystem::path& folder,
                                         Log& log, const Tls& tls) {
  const bool hosts = bootstrap.rank() == 0;
  const bool wants_secret = secret.empty() && !folder.empty();
  std::vector<std::string> networks =
      bootstrap.all_gather(text(network_identity(), wants_secret && !hosts ? kAsksForSecret : ""));
  const bool all_want_secret = strip_requests(networks) == bootstrap.size() - 1 && wants_secret;
  const bool one_host = std::ranges::count(networks, networks.front()) == std::ssize(networks);

  Rendezvous rendezvous;
  const auto announce = [&]() -> std::string {
    if (!hosts) return "";
    const std::string random = random_token();
    // To gRPC, 0.0.0.0 means IPv6 as well.
    ServerOptions options{one_host ? Address::loopback() : Address{"0.0.0.0"}, bootstrap.size(), random + secret};
    options.tls = tls;
    try {
      rendezvous.server = std::make_unique<CoordinatorServer>(options, log);
      return CoordinatorAddress{rendezvous.server->port(), random, outward_addresses()}.encode();
    } catch (const InputError& error) {
      return text("rank 0 cannot host the coordinator: ", error.what());
    }
  };
  std::optional<SecretFile> file;
  if (hosts && all_want_secret && !one_host) file.emplace(folder);
  std::string message = bootstrap.broadcast(file ? text(kOffersSecret, file->name()) : announce());
  if (wants_secret && message.starts_with(kOffersSecret)) {
    secret = SecretFile::read(folder, message.substr(kOffersSecret.size()));
    if (std::ranges::count(bootstrap.all_gather(secret.empty() ? "missing" : "read"), "missing") > 0) secret.clear();
    file.reset();
    message = bootstrap.broadcast(announce());
  }
  const CoordinatorAddress announced = CoordinatorAddress::decode(message);
  rendezvous.token = announced.random + secret;
  rendezvous.exposed = !one_host && secret.empty();
  if (networks[bootstrap.rank()] == networks.front()) {
    rendezvous.addresses = {Address::loopback(announced.port)};
    return rendezvous;
  }
  for (const std::string& host : announced.hosts) rendezvous.addresses.push_back({host, announced.port});
  if (rendezvous.addresses.empty()) throw GroupError{"rank 0's host has no network address by which to reach it."};
  return rendezvous;
}

void meet_at_rank_zero(const Address& place, ClientOptions options, Log& log,
                       const std::function<void(Bootstrap&)>& body) {
  const bool one_host = means_this_host(place.host);
  if (!one_host && options.token.empty()) {
    throw InputError{text("the ranks meet at ", in_quotes(place.spelled()),
                          ", which other hosts can reach, so all need the same secret in ", kTokenVariable,
                          " or --token-file.")};
  }
  options.addresses = {place};
  options.policy = {options.policy.timeouts};  // Drop min_workers: all ranks must come, even if some may be lost later.
  options.policy.timeouts.start = options.policy.timeouts.stall;

  SilentLog silent_log;
  std::optional<CoordinatorServer> server;
  if (options.claim->rank == 0) {
    ServerOptions serving{one_host ? place : Address{"0.0.0.0", place.port}, options.claim->size, options.token};
    serving.tls = options.tls;
    server.emplace(serving, silent_log);
    if (!one_host) options.addresses = {Address::loopback(place.port)};  // Its own name may not resolve yet.
  }
  CoordinatorClient client{options, log};
  body(client);
  client.leave();
}

}  // namespace lockstep
