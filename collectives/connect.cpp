#include "collectives/connect.h"

#include "base/text.h"
#include "collectives/shm/shared_memory.h"
#include "collectives/solo.h"
#include "collectives/tcp/tcp_transport.h"
#include "collectives/transport/transport_communicator.h"
#include "collectives/two_level.h"

namespace lockstep {

std::unique_ptr<Communicator> connect_automatically(Bootstrap& bootstrap, const ConnectOptions& options, Log& log) {
  if (bootstrap.size() == 1) return make_solo_communicator(make_cpu_device());
  const Topology topology = discover_topology(bootstrap);
  std::unique_ptr<Communicator> within_host;
  try {
    if (std::ssize(topology.hosts) < bootstrap.size()) {
      within_host = connect_within_hosts(bootstrap, topology, options.patience, log);
    }
  } catch (const SharedMemoryUnavailable& error) {
    if (bootstrap.rank() == 0) log.warn(text(error.what(), ". Using TCP within hosts instead, which is slower."));
  }
  if (within_host && topology.hosts.size() == 1) return within_host;

  std::unique_ptr<Transport> network = make_tcp_transport(bootstrap, topology, options, log);
  if (!within_host) return make_communicator(std::move(network), options.patience);
  return make_two_level_communicator(std::move(within_host), std::move(network), topology, options.patience);
}

std::unique_ptr<Communicator> connect_shared_memory(Bootstrap& bootstrap, const ConnectOptions& options, Log& log) {
  if (bootstrap.size() == 1) return make_solo_communicator(make_cpu_device());
  const Topology topology = discover_topology(bootstrap);
  if (topology.hosts.size() > 1) {
    throw InputError{
        text("--transport shm needs all workers on one host, under one user and in one container, but rank ",
             topology.hosts[1].front(), " is apart from rank 0. Use --transport auto.")};
  }
  try {
    return connect_within_hosts(bootstrap, topology, options.patience, log);
  } catch (const SharedMemoryUnavailable& error) {
    throw InputError{text("--transport shm: ", error.what(), ". Use --transport auto, which falls back to TCP.")};
  }
}

std::unique_ptr<Communicator> connect_tcp(Bootstrap& bootstrap, const ConnectOptions& options, Log& log) {
  if (bootstrap.size() == 1) return make_solo_communicator(make_cpu_device());
  return make_communicator(make_tcp_transport(bootstrap, discover_topology(bootstrap), options, log), options.patience);
}

}  // namespace lockstep
