#include "worker/hardware/allocation.h"

#include <algorithm>
#include <array>
#include <iomanip>
#include <map>
#include <set>

#include "base/error.h"
#include "base/ranks.h"
#include "base/text.h"

namespace lockstep {
namespace {

template <class Predicate>
std::vector<int> ranks_where(std::span<const Allocation> seats, Predicate holds) {
  std::vector<int> ranks;
  for (int rank = 0; rank < std::ssize(seats); ++rank) {
    if (holds(seats[rank])) ranks.push_back(rank);
  }
  return ranks;
}

void check_cards_are_distinct(std::span<const Allocation> seats) {
  std::map<std::array<std::string, 3>, std::vector<int>> users;
  for (int rank = 0; rank < std::ssize(seats); ++rank) {
    const Allocation& seat = seats[rank];
    if (seat.gpu >= 0) users[{seat.host, seat.gpu_uuids.at(seat.gpu), seat.nccl_host}].push_back(rank);
  }
  for (const auto& [card, ranks] : users) {
    if (ranks.size() == 1) continue;
    throw InputError{text(name_ranks(ranks), " would share one GPU on ", card[0], " (", card[1],
                          "), and each needs its own. Start one worker a GPU, check CUDA_VISIBLE_DEVICES, or use "
                          "--device cpu.")};
  }
}

}  // namespace

std::string Allocation::encode() const {
  return text(std::quoted(host), std::quoted(problem), std::quoted(joined(gpu_uuids, " ")), gpu, ' ',
              static_cast<int>(transport), std::quoted(joined(allowance.cores, ",")), allowance.quota.cores,
              std::quoted(allowance.quota.group), std::quoted(nccl_host));
}

Allocation Allocation::decode(const std::string& encoded) {
  Allocation seat;
  std::string uuids;
  std::string cores;
  int transport = 0;
  std::istringstream in{encoded};
  in >> std::quoted(seat.host) >> std::quoted(seat.problem) >> std::quoted(uuids) >> seat.gpu >> transport >>
      std::quoted(cores) >> seat.allowance.quota.cores >> std::quoted(seat.allowance.quota.group);
  if (in && in.rdbuf()->in_avail() > 0) in >> std::quoted(seat.nccl_host);  // Earlier builds do not send it.
  std::istringstream words{uuids};
  for (std::string uuid; words >> uuid;) seat.gpu_uuids.push_back(uuid);
  if (!in || seat.gpu >= std::ssize(seat.gpu_uuids) || transport < 0 ||
      transport > static_cast<int>(TransportChoice::kMpi)) {
    throw GroupError{"a rank's account of its devices cannot be read. Use one release of Lockstep for all."};
  }
  seat.transport = static_cast<TransportChoice>(transport);
  seat.allowance.cores = parse_core_list(cores);
  return seat;
}

std::optional<int> choose_gpu(const Settings& settings, int local_rank, int visible_gpus) {
  const bool nccl = settings.transport == TransportChoice::kNccl;
  const bool host_transport = !nccl && settings.transport != TransportChoice::kAuto;
  if (settings.device == DeviceChoice::kCpu && nccl) {
    throw InputError{"--transport nccl joins GPUs, so it cannot go with --device cpu. Use --transport auto."};
  }
  if (settings.device == DeviceChoice::kCpu || (settings.device == DeviceChoice::kAuto && host_transport)) {
    return std::nullopt;
  }
  if (visible_gpus == 0) {
    if (settings.device == DeviceChoice::kAuto && !nccl) return std::nullopt;
    throw InputError{text(nccl ? "--transport nccl" : "--device cuda",
                          " needs a GPU, and none is visible. Check nvidia-smi, CUDA_VISIBLE_DEVICES and that this "
                          "build has CUDA, or leave the flag out to train on the CPU.")};
  }
  if (visible_gpus == 1) return 0;  // A launcher may show each rank its own card alone.
  if (local_rank >= visible_gpus) {
    throw InputError{text("the host has more workers than its ", counted(visible_gpus, "visible GPU"),
                          ", and each needs its own. Start at most ", visible_gpus, " a host, or use --device cpu.")};
  }
  return local_rank;
}

std::vector<std::string> distinct_problems(std::span<const std::string> by_rank) {
  std::map<std::string_view, std::vector<int>> sufferers;
  for (int rank = 0; rank < std::ssize(by_rank); ++rank) {
    if (!by_rank[rank].empty()) sufferers[by_rank[rank]].push_back(rank);
  }
  std::vector<std::string> problems;
  for (int rank = 0; rank < std::ssize(by_rank); ++rank) {
    if (by_rank[rank].empty()) continue;
    const std::vector<int>& ranks = sufferers.at(by_rank[rank]);
    if (ranks.front() != rank) continue;
    problems.push_back(ranks.size() == by_rank.size() ? by_rank[rank] : text(name_ranks(ranks), ": ", by_rank[rank]));
  }
  return problems;
}

void check_seats(std::span<const Allocation> seats) {
  std::vector<std::string> by_rank;
  by_rank.reserve(seats.size());
  for (const Allocation& seat : seats) by_rank.push_back(seat.problem);
  if (const auto problems = distinct_problems(by_rank); !problems.empty()) throw InputError{joined(problems, "\n")};

  const auto dissenters =
      ranks_where(seats, [&](const Allocation& seat) { return seat.transport != seats[0].transport; });
  if (!dissenters.empty()) {
    throw InputError{text("--transport differs between rank 0 and ", name_ranks(dissenters), ". Give all the same.")};
  }
  const auto on_cpu = ranks_where(seats, [](const Allocation& seat) { return seat.gpu < 0; });
  if (!on_cpu.empty() && on_cpu.size() < seats.size()) {
    throw InputError{text(name_ranks(on_cpu), " would train on the CPU and the others on GPUs. Check nvidia-smi on ",
                          seats[on_cpu.front()].host, ", or give all ranks --device cpu.")};
  }
  check_cards_are_distinct(seats);
}

int share_of_cores(std::span<const Allocation> seats, int rank) {
  std::vector<CoreAllowance> on_host;
  for (const Allocation& seat : seats) {
    if (seat.host == seats[rank].host) on_host.push_back(seat.allowance);
  }
  return fair_share(seats[rank].allowance, on_host);
}

std::optional<std::string> advice_on_idle_gpus(std::span<const Allocation> seats, const std::string& command,
                                               bool under_lockstep_run) {
  std::set<std::pair<std::string, std::string>> cards;
  std::set<std::string> hosts;
  for (const Allocation& seat : seats) {
    hosts.insert(seat.host);
    for (const std::string& uuid : seat.gpu_uuids) cards.emplace(seat.host, uuid);
  }
  const std::int64_t visible = std::ssize(cards);
  if (visible == 0) return std::nullopt;
  if (seats[0].gpu < 0) {
    return text("the job leaves ", counted(visible, "GPU"),
                " idle, since its --transport joins CPU workers. Leave that flag out to use them.");
  }
  if (visible <= std::ssize(seats)) return std::nullopt;
  const std::string idle = text("the job uses ", seats.size(), " of ", counted(visible, "visible GPU"), ". ");
  if (hosts.size() > 1) return text(idle, "To use all, start ", visible, " workers, one for each GPU of each host.");
  if (under_lockstep_run) return text(idle, "To use all: lockstep run -n ", visible, " --program ", command);
  return text(idle, "To use all: mpirun -np ", visible, " ", command);
}

}  // namespace lockstep
