#include "worker/hardware/allocation.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/ranks.h"
#include "base/text.h"
#include "proto/worker.pb.h"

namespace lockstep {
namespace {

template <class Predicate>
std::vector<int> ranks_where(std::span<const Allocation> allocations, Predicate holds) {
  std::vector<int> ranks;
  for (int rank = 0; rank < std::ssize(allocations); ++rank) {
    if (holds(allocations[rank])) ranks.push_back(rank);
  }
  return ranks;
}

void check_cards_are_distinct(std::span<const Allocation> allocations) {
  std::map<std::array<std::string, 3>, std::vector<int>> users;
  for (int rank = 0; rank < std::ssize(allocations); ++rank) {
    const Allocation& allocation = allocations[rank];
    if (allocation.gpu < 0) continue;
    users[{allocation.host, allocation.gpu_uuids.at(allocation.gpu), allocation.nccl_host}].push_back(rank);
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
  wire::Allocation message;
  message.set_host(host);
  message.set_problem(problem);
  message.mutable_gpu_uuids()->Assign(gpu_uuids.begin(), gpu_uuids.end());
  message.set_gpu(gpu);
  message.set_transport(static_cast<std::uint32_t>(transport));
  for (const int core : allowance.cores) message.add_cores(core);
  message.set_quota_cores(allowance.quota.cores);
  message.set_quota_group(allowance.quota.group);
  message.set_nccl_host(nccl_host);
  return message.SerializeAsString();
}

Allocation Allocation::decode(const std::string& encoded) {
  wire::Allocation message;
  if (!message.ParseFromString(encoded) || !message.has_host() || message.gpu() >= message.gpu_uuids_size() ||
      message.transport() > static_cast<std::uint32_t>(TransportChoice::kMpi)) {
    throw GroupError{"a rank's account of its devices cannot be read. Use one release of Lockstep for all."};
  }
  CoreAllowance allowance{.quota = {message.quota_cores(), message.quota_group()}};
  for (const std::uint32_t core : message.cores()) {
    if (std::cmp_less(core, kMostCores)) allowance.cores.insert(static_cast<int>(core));
  }
  return {.host = message.host(),
          .problem = message.problem(),
          .gpu_uuids = std::vector<std::string>(message.gpu_uuids().begin(), message.gpu_uuids().end()),
          .gpu = message.gpu(),
          .transport = static_cast<TransportChoice>(message.transport()),
          .allowance = std::move(allowance),
          .nccl_host = message.nccl_host()};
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
  if (visible_gpus == 1) return 0;  // A launcher may show each rank only its own GPU.
  if (local_rank >= visible_gpus) {
    throw InputError{text("the host has more workers than its ", counted(visible_gpus, "visible GPU"),
                          ", and each needs its own. Start at most ", visible_gpus, " a host, or use --device cpu.")};
  }
  return local_rank;
}

std::vector<std::string> distinct_problems(std::span<const std::string> by_rank) {
  std::map<std::string_view, std::vector<int>> ranks_with;
  for (int rank = 0; rank < std::ssize(by_rank); ++rank) {
    if (!by_rank[rank].empty()) ranks_with[by_rank[rank]].push_back(rank);
  }
  std::vector<std::string> problems;
  for (int rank = 0; rank < std::ssize(by_rank); ++rank) {
    if (by_rank[rank].empty()) continue;
    const std::vector<int>& ranks = ranks_with.at(by_rank[rank]);
    if (ranks.front() != rank) continue;
    problems.push_back(ranks.size() == by_rank.size() ? by_rank[rank] : text(name_ranks(ranks), ": ", by_rank[rank]));
  }
  return problems;
}

void check_allocations(std::span<const Allocation> allocations) {
  std::vector<std::string> by_rank;
  by_rank.reserve(allocations.size());
  for (const Allocation& allocation : allocations) by_rank.push_back(allocation.problem);
  if (const auto problems = distinct_problems(by_rank); !problems.empty()) throw InputError{joined(problems, "\n")};

  const auto differing = ranks_where(
      allocations, [&](const Allocation& allocation) { return allocation.transport != allocations[0].transport; });
  if (!differing.empty()) {
    throw InputError{text("--transport differs between rank 0 and ", name_ranks(differing), ". Give all the same.")};
  }
  const auto on_cpu = ranks_where(allocations, [](const Allocation& allocation) { return allocation.gpu < 0; });
  if (!on_cpu.empty() && on_cpu.size() < allocations.size()) {
    throw InputError{text(name_ranks(on_cpu), " would train on the CPU and the others on GPUs. Check nvidia-smi on ",
                          allocations[on_cpu.front()].host, ", or give all ranks --device cpu.")};
  }
  check_cards_are_distinct(allocations);
}

int share_of_cores(std::span<const Allocation> allocations, int rank) {
  std::vector<CoreAllowance> on_host;
  for (const Allocation& allocation : allocations) {
    if (allocation.host == allocations[rank].host) on_host.push_back(allocation.allowance);
  }
  return fair_share(allocations[rank].allowance, on_host);
}

std::optional<std::string> advice_on_idle_gpus(std::span<const Allocation> allocations, const std::string& command,
                                               bool under_lockstep_run) {
  std::set<std::pair<std::string, std::string>> cards;
  std::set<std::string> hosts;
  for (const Allocation& allocation : allocations) {
    hosts.insert(allocation.host);
    for (const std::string& uuid : allocation.gpu_uuids) cards.emplace(allocation.host, uuid);
  }
  const std::int64_t visible = std::ssize(cards);
  if (visible == 0) return std::nullopt;
  if (allocations[0].gpu < 0) {
    return text("the job leaves ", counted(visible, "GPU"),
                " idle, since its --transport joins CPU workers. Leave that flag out to use them.");
  }
  if (visible <= std::ssize(allocations)) return std::nullopt;
  const std::string idle = text("the job uses ", allocations.size(), " of ", counted(visible, "visible GPU"), ". ");
  if (hosts.size() > 1) return text(idle, "To use all, start ", visible, " workers, one for each GPU of each host.");
  if (under_lockstep_run) return text(idle, "To use all: lockstep run -n ", visible, " --program ", command);
  return text(idle, "To use all: mpirun -np ", visible, " ", command);
}

}  // namespace lockstep
