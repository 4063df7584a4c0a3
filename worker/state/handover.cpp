#include "worker/state/handover.h"

#include <algorithm>
#include <array>

#include "worker/agreement/together.h"
#include "worker/state/replica_check.h"

namespace lockstep {
namespace {

// `pieces` must match only on the source and the receivers.
void send_pieces(Communicator& communicator, std::span<const std::span<std::byte>> pieces, int source,
                 std::span<const int> receivers) {
  const bool is_receiver = std::ranges::count(receivers, communicator.rank()) > 0;
  const bool all_receive = std::ssize(receivers) == communicator.size() - 1;
  std::vector<Send> sends;
  std::vector<Receive> receives;
  for (const std::span<std::byte> piece : pieces) {
    if (all_receive) {
      communicator.broadcast(piece, source);
    } else if (is_receiver) {
      receives.push_back({source, piece});
    } else if (communicator.rank() == source) {
      for (const int receiver : receivers) sends.push_back({receiver, piece});
    }
  }
  if (!all_receive) communicator.exchange(sends, receives);
  communicator.wait();
}

// Collective. Workers usually load a fine-tune's base themselves, so it need not travel.
std::vector<NamedTensor> frozen_entries_to_send(const Registry& registry, HostValues& host, Device& compute, int source,
                                                bool is_source, bool is_receiver) {
  const std::vector<NamedTensor> frozen = registry.fixed_entries(Placement::kFrozen);
  if (frozen.empty()) return {};
  const std::vector<std::uint64_t> mine =
      is_source || is_receiver ? checksums(frozen, compute) : std::vector<std::uint64_t>(frozen.size());
  const std::string_view my_bytes{reinterpret_cast<const char*>(mine.data()), std::span{mine}.size_bytes()};
  const std::string sources = host.broadcast(std::string{my_bytes}, source);
  std::vector<std::int64_t> lacking(frozen.size());
  for (std::size_t at = 0; is_receiver && at < frozen.size(); ++at) {
    const std::size_t first = at * sizeof mine[at];
    lacking[at] = sources.substr(first, sizeof mine[at]) != my_bytes.substr(first, sizeof mine[at]) ? 1 : 0;
  }
  host.sum(lacking);
  std::vector<NamedTensor> wanted;
  for (std::size_t at = 0; at < frozen.size(); ++at) {
    if (lacking[at] > 0) wanted.push_back(frozen[at]);
  }
  return wanted;
}

}  // namespace

std::vector<StateVersion> gather_versions(HostValues& host, const Communicator& communicator,
                                          const StateVersion& mine) {
  const std::array fields{mine.valid, mine.step, mine.closed, mine.evaluated_at, mine.finished_at};
  std::vector<std::int64_t> all(fields.size() * communicator.size());
  std::ranges::copy(fields, &all[fields.size() * communicator.rank()]);
  host.sum(all);
  std::vector<StateVersion> by_rank;
  for (std::size_t at = 0; at < all.size(); at += fields.size()) {
    by_rank.push_back({all[at], all[at + 1], all[at + 2], all[at + 3], all[at + 4]});
  }
  return by_rank;
}

Handover plan_handover(std::span<const StateVersion> by_rank) {
  const auto furthest = std::ranges::max_element(by_rank);
  Handover handover{.from_folder = furthest->valid == 0};
  if (!handover.from_folder) handover.source = static_cast<int>(furthest - by_rank.begin());

  std::vector<int> receivers;
  std::optional<int> spare;
  const bool only_copy = std::ranges::count(by_rank, *furthest) == 1;
  for (int rank = 0; rank < std::ssize(by_rank); ++rank) {
    if (rank == handover.source || (!handover.from_folder && by_rank[rank] == *furthest)) continue;
    if (only_copy && !spare && by_rank[rank].valid != 0) {
      spare = rank;
    } else {
      receivers.push_back(rank);
    }
  }
  if (!receivers.empty()) handover.rounds.push_back(receivers);
  if (spare) handover.rounds.push_back({*spare});
  return handover;
}

void hand_over(const Registry& registry, Communicator& communicator, Device& compute, int source,
               std::span<const int> receivers) {
  HostValues host{communicator};
  const bool is_source = communicator.rank() == source;
  const bool is_receiver = std::ranges::count(receivers, communicator.rank()) > 0;
  const auto send = [&](const std::vector<NamedTensor>& entries) {
    compute.synchronize();
    std::vector<std::span<std::byte>> on_device;
    std::vector<std::span<char>> on_host;
    for (const auto& [name, tensor] : entries) {
      const std::span bytes{static_cast<char*>(tensor.data_ptr()), tensor.nbytes()};
      if (tensor.is_cpu() && !compute.is_host()) {
        on_host.push_back(bytes);
      } else {
        on_device.push_back(std::as_writable_bytes(bytes));
      }
    }
    send_pieces(communicator, on_device, source, receivers);
    if (compute.is_host()) return;
    std::string all;
    for (const std::span<char> bytes : on_host) all.append(bytes.begin(), bytes.end());
    all = host.broadcast(all, source);
    for (std::size_t at = 0; const std::span<char> bytes : on_host) {
      if (is_receiver) at += all.copy(bytes.data(), bytes.size(), at);
    }
  };
  std::vector<NamedTensor> fixed = frozen_entries_to_send(registry, host, compute, source, is_source, is_receiver);
  std::ranges::move(registry.without(Placement::kFrozen).fixed_entries(), std::back_inserter(fixed));
  send(fixed);

  for (const Registry::Varying& each : registry.varying_entries()) {
    VaryingState::Snapshot state;
    together(host, [&] {
      if (is_source) state = each.state->snapshot();
    });
    state.outline = host.broadcast(state.outline, source);
    together(host, [&] {
      if (is_receiver) state.tensors = each.state->make_room(state.outline);
    });
    send(state.tensors);
    together(host, [&] {
      if (is_receiver) each.state->adopt();
    });
  }
}

}  // namespace lockstep
