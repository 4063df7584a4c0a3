#include "worker/launch/rendezvous.h"

#include <algorithm>

#include "base/error.h"
#include "base/host.h"
#include "base/text.h"
#include "coordinator/token.h"

namespace lockstep {

Rendezvous host_coordinator_in_rank_zero(Bootstrap& bootstrap, const std::string& secret, Log& log) {
  const std::vector<std::string> networks = bootstrap.all_gather(network_identity());
  const bool one_host = std::ranges::count(networks, networks.front()) == std::ssize(networks);

  Rendezvous rendezvous;
  std::string invitation;
  if (bootstrap.rank() == 0) {
    const std::string random = random_token();
    // To gRPC, 0.0.0.0 means IPv6 as well.
    const ServerOptions options{one_host ? Address::loopback() : Address{"0.0.0.0"}, bootstrap.size(), random + secret};
    try {
      rendezvous.server = std::make_unique<CoordinatorServer>(options, log);
      invitation = text(rendezvous.server->port(), ' ', random, ' ', joined(outward_addresses(), " "));
    } catch (const InputError& error) {
      invitation = text("rank 0 cannot host the coordinator: ", error.what());
    }
  }
  invitation = bootstrap.broadcast(invitation);

  std::istringstream words{invitation};
  int port = 0;
  if (!(words >> port >> rendezvous.token)) throw InputError{invitation};
  rendezvous.token += secret;
  if (networks[bootstrap.rank()] == networks.front()) {
    rendezvous.addresses = {Address::loopback(port)};
    return rendezvous;
  }
  for (std::string host; words >> host;) rendezvous.addresses.push_back({host, port});
  if (rendezvous.addresses.empty()) throw GroupError{"rank 0's host has no network address by which to reach it."};
  return rendezvous;
}

}  // namespace lockstep
