#include "cli/doctor/pairs.h"

#include <algorithm>

#include "base/median.h"
#include "base/text.h"
#include "collectives/host_values.h"
#include "collectives/pairing.h"
#include "proto/worker.pb.h"

namespace lockstep::doctor {
namespace {

constexpr double kFarSlower = 4;

// The median time of exchanges made back to back. A rank without a partner makes the same calls with no transfers.
double seconds_to_swap(Communicator& communicator, int peer, const Buffer& memory, std::size_t bytes, int repeats) {
  const Send send{peer, {memory.data(), bytes}};
  const Receive receive{peer, {memory.data() + bytes, bytes}};
  const std::size_t transfers = peer < communicator.size() ? 1 : 0;
  std::vector<double> times(repeats);
  Stopwatch watch;
  for (double& time : times) {
    communicator.exchange({&send, transfers}, {&receive, transfers});
    communicator.wait();
    time = watch.lap();
  }
  return std::max(median(times), 1e-9);
}

}  // namespace

std::vector<Pair> measure_pairs(Communicator& communicator) {
  if (communicator.size() == 1) return {};
  const std::size_t bytes = communicator.device().is_host() ? 4 << 20 : 32 << 20;
  const Buffer memory = communicator.device().allocate(2 * bytes);
  communicator.device().zero(memory.data(), memory.size());
  HostValues values{communicator};
  wire::DoctorLinks mine;
  for (const int mask : pairing_masks(communicator.size())) {
    const int rank = communicator.rank();
    const int peer = rank ^ mask;
    values.barrier();
    const double latency = seconds_to_swap(communicator, peer, memory, 8, 41);
    values.barrier();
    const double rate = static_cast<double>(bytes) / seconds_to_swap(communicator, peer, memory, bytes, 5);
    if (peer <= rank || peer >= communicator.size()) continue;
    wire::DoctorLinks::Link& link = *mine.add_links();
    link.set_peer(peer);
    link.set_latency_seconds(latency);
    link.set_bytes_per_second(rate);
  }
  std::vector<Pair> pairs;
  const std::vector<std::string> by_rank = values.all_gather(mine.SerializeAsString());
  for (int rank = 0; rank < communicator.size(); ++rank) {
    wire::DoctorLinks theirs;
    if (!theirs.ParseFromString(by_rank[rank])) continue;
    for (const auto& link : theirs.links()) {
      pairs.push_back({rank, link.peer(), {link.latency_seconds(), link.bytes_per_second()}});
    }
  }
  std::ranges::sort(pairs, {}, [](const Pair& pair) { return std::pair{pair.low, pair.high}; });
  return pairs;
}

Findings examine_pairs(std::span<const Pair> pairs, std::span<const std::string> hosts) {
  Findings findings;
  for (const bool within_host : {true, false}) {
    std::vector<Pair> alike;
    std::vector<double> rates;
    for (const Pair& pair : pairs) {
      if ((hosts[pair.low] == hosts[pair.high]) != within_host) continue;
      alike.push_back(pair);
      rates.push_back(pair.link.bytes_per_second);
    }
    const double usual = median(rates);
    for (const auto& [low, high, link] : alike) {
      if (link.bytes_per_second * kFarSlower > usual) continue;
      findings.push_back(
          {"pairs",
           text("Rank ", low, " (", hosts[low], ") and rank ", high, " (", hosts[high], ") exchange ",
                decimal(link.bytes_per_second / 1e9, 3), " GB/s, where pairs ", within_host ? "within" : "across",
                " hosts usually reach ", decimal(usual / 1e9, 3), "."),
           Level::kWarning,
           within_host
               ? "Look for other load on their cores, and for a card in a narrow slot (`nvidia-smi topo -m`)."
               : "Check those hosts' cables, switch ports and MTU, and with --verbose which address they use."});
    }
  }
  return findings;
}

}  // namespace lockstep::doctor
