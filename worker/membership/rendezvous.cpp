#include "worker/membership/rendezvous.h"

#include <algorithm>

#include "base/error.h"
#include "base/host.h"
#include "base/text.h"
#include "coordinator/token.h"

namespace lockstep {

std::string Invitation::encode() const { return text(port, ' ', random, ' ', joined(hosts, " ")); }

Invitation Invitation::decode(const std::string& encoded) {
  Invitation invitation;
  std::istringstream words{encoded};
  if (!(words >> invitation.port >> invitation.random) || invitation.port < 1 || invitation.port > UINT16_MAX) {
    throw InputError{encoded};
  }
  // Parsed again, so that none can smuggle anything but a host into gRPC's target.
  for (std::string host; words >> host;) invitation.hosts.push_back(Address::parse(Address{host, 1}.spelled()).host);
  return invitation;
}

Rendezvous host_coordinator_in_rank_zero(Bootstrap& bootstrap, const std::string& secret, Log& log, const Tls& tls) {
  const std::vector<std::string> networks = bootstrap.all_gather(network_identity());
  const bool one_host = std::ranges::count(networks, networks.front()) == std::ssize(networks);

  Rendezvous rendezvous{.spans_hosts = !one_host};
  std::string message;
  if (bootstrap.rank() == 0) {
    const std::string random = random_token();
    // To gRPC, 0.0.0.0 means IPv6 as well.
    ServerOptions options{one_host ? Address::loopback() : Address{"0.0.0.0"}, bootstrap.size(), random + secret};
    options.tls = tls;
    try {
      rendezvous.server = std::make_unique<CoordinatorServer>(options, log);
      message = Invitation{rendezvous.server->port(), random, outward_addresses()}.encode();
    } catch (const InputError& error) {
      message = text("rank 0 cannot host the coordinator: ", error.what());
    }
  }
  const Invitation invitation = Invitation::decode(bootstrap.broadcast(message));
  rendezvous.token = invitation.random + secret;
  if (networks[bootstrap.rank()] == networks.front()) {
    rendezvous.addresses = {Address::loopback(invitation.port)};
    return rendezvous;
  }
  for (const std::string& host : invitation.hosts) rendezvous.addresses.push_back({host, invitation.port});
  if (rendezvous.addresses.empty()) throw GroupError{"rank 0's host has no network address by which to reach it."};
  return rendezvous;
}

}  // namespace lockstep
