// How the ranks of a job that names no coordinator find the one that rank 0 hosts.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "collectives/bootstrap.h"
#include "coordinator/client.h"
#include "coordinator/server.h"

namespace lockstep {

// How to reach the coordinator in rank 0. This stays text: ranks exchange it before any check of their releases, and a
// rank of an earlier release would print any other form as rank 0's error, with the token in it.
struct CoordinatorAddress {
  int port = 0;
  std::string random;  // The first part of the token.
  std::vector<std::string> hosts;

  [[nodiscard]] std::string encode() const;
  // Any other text is rank 0's error message, and is thrown as an InputError.
  static CoordinatorAddress decode(const std::string& encoded);
};

struct Rendezvous {
  std::unique_ptr<CoordinatorServer> server;  // On rank 0.
  std::vector<Address> addresses;             // Those at which this rank may reach it.
  std::string token;
  bool exposed = false;  // Other hosts can reach it, and all of the token has passed through the bootstrap.
};

// Starts a coordinator inside rank 0, on a free port, and tells all ranks how to reach it. It listens only on loopback
// unless some rank is on another host. The token is random and ends in `secret`, which all ranks know and none sends.
// Without one, ranks on several hosts get one through `folder`, if it is named and all of them see it. Collective.
Rendezvous host_coordinator_in_rank_zero(Bootstrap& bootstrap, std::string secret, const std::filesystem::path& folder,
                                         Log& log, const Tls& tls);

// Runs `body` with a Bootstrap among ranks that know only an address on rank 0's host. Rank 0 serves a temporary
// coordinator there and then closes the port, so that a process which replaces a lost one waits for the next job
// instead of joining the one that is ending. Each rank is awaited for the stall timeout, as pods start minutes apart.
// Collective. Throws InputError or GroupError.
void meet_at_rank_zero(const Address& place, ClientOptions options, Log& log,
                       const std::function<void(Bootstrap&)>& body);

}  // namespace lockstep
