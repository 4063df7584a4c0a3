#include "worker/launch/meeting_place.h"

#include <arpa/inet.h>

#include "base/error.h"
#include "base/text.h"
#include "coordinator/server.h"
#include "coordinator/token.h"
#include "worker/launch/store_address.h"
#include "worker/launch/tf_config.h"

namespace lockstep {
namespace {

// By its spelling alone. A host's own name often resolves to 127.0.1.1 there, and to a real address elsewhere.
bool means_this_host(const std::string& host) {
  in_addr address{};
  if (::inet_pton(AF_INET, host.c_str(), &address) == 1) return ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET;
  return host == "localhost" || host == "::1";
}

}  // namespace

std::optional<Address> find_meeting_place(const Launcher& launcher, const Environment& environment, bool has_token) {
  if (launcher.size == 1) return std::nullopt;
  if (launcher.name == kTfConfig) return read_tf_config(variable_in(environment, kTfConfigVariable))->rank_zero;
  if (launcher.name != kSrun && launcher.name != kIndexedJob) return std::nullopt;
  const std::optional<StoreAddress> address = find_store_address(environment);
  if (!address) return std::nullopt;
  if (launcher.name == kSrun) {
    if (environment.contains("MASTER_PORT")) return std::nullopt;  // It may be meant for a script's own process group.
    if (variable_in(environment, "SLURM_STEP_NUM_NODES") == "1") return Address::loopback(address->port);
    if (!has_token) return std::nullopt;
  }
  return Address{address->host, address->port};
}

void meet_at_rank_zero(const Address& place, ClientOptions options, Log& log,
                       const std::function<void(Bootstrap&)>& business) {
  const bool one_host = means_this_host(place.host);
  if (!one_host && options.token.empty()) {
    throw InputError{text("the ranks meet at ", in_quotes(place.spelled()),
                          ", which other hosts can reach, so all need the same secret in ", kTokenVariable,
                          " or --token-file.")};
  }
  options.addresses = {place};
  options.demands = {options.demands.timeouts};  // All must come, even to a job that can lose some later.
  options.demands.timeouts.start = options.demands.timeouts.stall;

  SilentLog silence;
  std::optional<CoordinatorServer> server;
  if (options.claim->rank == 0) {
    ServerOptions serving{one_host ? place : Address{"0.0.0.0", place.port}, options.claim->size, options.token};
    serving.tls = options.tls;
    server.emplace(serving, silence);
    if (!one_host) options.addresses = {Address::loopback(place.port)};  // Its own name may not resolve yet.
  }
  CoordinatorClient client{options, log};
  business(client);
  client.leave();
}

}  // namespace lockstep
