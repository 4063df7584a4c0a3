#include "collectives/topology.h"

#include <unistd.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/affinity.h"
#include "base/host.h"
#include "base/text.h"
#include "collectives/waiting.h"

namespace lockstep {

const std::vector<int>& Topology::ranks_on_host_of(int rank) const {
  return *std::ranges::find_if(hosts, [&](const auto& ranks) { return std::ranges::binary_search(ranks, rank); });
}

Topology discover_topology(Bootstrap& bootstrap) {
  const std::string my_kernel = kernel_identity();
  const std::vector<std::string> reports =
      bootstrap.all_gather(text(my_kernel, '\n', network_identity(), '\n', namespace_identity("pid"), ::geteuid(), '\n',
                                joined(allowed_cores(), " ")));

  Topology topology;
  std::map<std::string, std::size_t> host_indices;
  std::set<int> cores_here;
  std::size_t ranks_here = 0;
  for (int rank = 0; rank < bootstrap.size(); ++rank) {
    std::istringstream report{reports[rank]};
    std::string kernel;
    std::string network;
    std::string processes;
    for (std::string* line : {&kernel, &network, &processes}) std::getline(report, *line);
    topology.loopbacks.push_back(network);
    const auto [entry, is_new] = host_indices.try_emplace(network + processes, topology.hosts.size());
    if (is_new) topology.hosts.emplace_back();
    topology.hosts[entry->second].push_back(rank);
    if (kernel != my_kernel) continue;
    ++ranks_here;
    for (int core = 0; report >> core;) cores_here.insert(core);
  }
  if (ranks_here <= cores_here.size()) topology.spin = kBriefSpin;
  return topology;
}

}  // namespace lockstep
