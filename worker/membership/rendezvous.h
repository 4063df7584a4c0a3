#pragma once

#include <memory>
#include <string>
#include <vector>

#include "collectives/bootstrap.h"
#include "coordinator/server.h"

namespace lockstep {

// How to reach the coordinator in rank 0.
struct Invitation {
  int port = 0;
  std::string random;  // The first part of the token.
  std::vector<std::string> hosts;

  [[nodiscard]] std::string encode() const;
  static Invitation decode(const std::string& encoded);  // Anything else is rank 0's excuse, thrown as an InputError.
};

struct Rendezvous {
  std::unique_ptr<CoordinatorServer> server;  // On rank 0.
  std::vector<Address> addresses;             // Those at which this rank may reach it.
  std::string token;
  bool spans_hosts = false;
};

// Starts a coordinator inside rank 0, on a free port, and tells all ranks how to get in. It listens on loopback alone
// unless some rank is on another host. The token is random, and ends in `secret`, which all ranks know and none sends.
// Collective.
Rendezvous host_coordinator_in_rank_zero(Bootstrap& bootstrap, const std::string& secret, Log& log,
                                         const Tls& tls = {});

}  // namespace lockstep
