#include "worker/shards/shard_group.h"

#include <ATen/ops/empty_like.h>

#include "base/secret.h"
#include "base/text.h"
#include "worker/agreement/together.h"
#include "worker/state/checkpoint/safetensors_header.h"
#include "worker/state/tensor_files.h"

namespace lockstep {

Owners gather_holders(const ShardedState& state, const Communicator& communicator, HostValues& host) {
  std::string mine(state.count(), '0');
  for (int shard = 0; shard < state.count(); ++shard) mine[shard] = state.holds(shard) ? '1' : '0';
  const std::vector<std::string> by_rank = host.all_gather(mine);
  Owners holders(state.count());
  for (int rank = 0; rank < communicator.size(); ++rank) {
    for (int shard = 0; shard < state.count(); ++shard) {
      if (by_rank[rank].at(shard) == '1') holders[shard].push_back(rank);
    }
  }
  return holders;
}

std::string draw_stamp(const Communicator& communicator, HostValues& host) {
  constexpr std::size_t kDigits = 12;
  return host.broadcast(communicator.rank() == 0 ? random_token().substr(0, kDigits) : "", /*root=*/0);
}

void take_first_shards(ShardedState& state, std::span<const int> host_of_rank, int rank) {
  state.reset(shard_count_for(static_cast<int>(host_of_rank.size())));
  const Owners owners = assign_owners(Owners(state.count()), host_of_rank, static_cast<int>(state.settings().copies));
  for (int shard = 0; shard < state.count(); ++shard) {
    if (std::ranges::count(owners[shard], rank) > 0) state.hold(shard);
  }
}

ShardGroup::ShardGroup(ShardedState& state, Communicator& communicator, HostValues& host, std::vector<int> host_of_rank,
                       Log& log)
    : state_(state),
      communicator_(communicator),
      host_(host),
      host_of_rank_(std::move(host_of_rank)),
      log_(log),
      stamp_(draw_stamp(communicator, host)) {
  if (state.count() == 0) take_first_shards(state, host_of_rank_, communicator.rank());
  owners_ = gather_holders(state, communicator, host);
  aim_at(assign_owners(owners_, host_of_rank_, static_cast<int>(state.settings().copies)));
}

void ShardGroup::aim_at(Owners wanted) {
  wanted_ = std::move(wanted);
  settle();
}

void ShardGroup::settle() {
  owners_ = with_even_primaries(without_surplus(std::move(owners_), wanted_), communicator_.size());
  state_.drop([this](int shard) { return std::ranges::count(owners_[shard], communicator_.rank()) == 0; });
  next_moves_ = next_moves(owners_, wanted_, communicator_.size());
  ++changes_;
}

void ShardGroup::move_some() {
  if (next_moves_.empty()) return;
  try {
    move(next_moves_);
  } catch (const AgreedFailure& failure) {
    log_.warn(text("shards stay where they are, some perhaps with one copy. ", failure.what()));
    return aim_at(owners_);
  }
  if (next_moves_.empty()) log_.info(text("After step ", state_.version().step, ", every shard has its owners again."));
}

void ShardGroup::move_all_off(bool is_leaving) {
  std::vector<std::int64_t> leaving(communicator_.size());
  leaving[communicator_.rank()] = is_leaving ? 1 : 0;
  host_.sum(leaving);
  for (int rank = 0; rank < communicator_.size(); ++rank) {
    if (leaving[rank] != 0) host_of_rank_[rank] = kLeaving;
  }
  // Only a shard that would be lost has to move now. The next group restores the second copies.
  Owners wanted = assign_owners(owners_, host_of_rank_, static_cast<int>(state_.settings().copies));
  for (std::size_t shard = 0; shard < wanted.size(); ++shard) {
    const bool survives = std::ranges::any_of(owners_[shard], [&](int rank) { return leaving[rank] == 0; });
    wanted[shard] = survives ? owners_[shard] : std::vector{wanted[shard].front()};
  }
  aim_at(std::move(wanted));
  while (!next_moves_.empty()) move(next_moves_);
}

// A shard travels as the bytes of a safetensors file. Its old owner drops it only once all know that it has arrived.
void ShardGroup::move(const std::vector<ShardMove>& moves) {
  const int ranks = communicator_.size();
  const auto outgoing = std::ranges::find(moves, communicator_.rank(), &ShardMove::from);
  const auto incoming = std::ranges::find(moves, communicator_.rank(), &ShardMove::to);
  const int receiver = outgoing != moves.end() ? outgoing->to : -1;
  const int sender = incoming != moves.end() ? incoming->from : -1;
  const std::unique_ptr<Device> memory = make_cpu_device();
  Parcels out{*memory};
  Parcels in{*memory};
  std::vector<std::int64_t> sizes(ranks);  // By sender.
  together(host_, [&] {
    const TensorsAsBytes tensors{receiver >= 0 ? state_.export_shard(outgoing->shard, false)
                                               : std::vector<NamedTensor>{}};
    const SafetensorsLayout file = lay_out_safetensors(tensors.bytes(), {});
    out.lay_out(ranks, 1, [&](int rank, std::size_t /*part*/) { return rank == receiver ? file.size : 0; });
    if (receiver < 0) return;
    sizes[communicator_.rank()] = static_cast<std::int64_t>(file.size);
    auto* next = out.at<std::byte>(receiver, 0);
    file.write_to([&](Bytes piece) { next = std::ranges::copy(piece, next).out; });
  });
  host_.sum(sizes);
  together(host_, [&] {
    if (sender >= 0) state_.require_room(sizes[sender]);
    in.lay_out(ranks, 1, [&](int rank, std::size_t /*part*/) { return rank == sender ? sizes[rank] : 0; });
  });
  exchange_(out, in);
  together(host_, [&] {
    if (sender < 0) return;
    const std::vector<TensorBytes> tensors =
        parse_safetensors({in.at<std::byte>(sender, 0), static_cast<std::size_t>(sizes[sender])}).tensors;
    try {
      state_.import_shard(incoming->shard, [&](const std::string& name) { return find_tensor(tensors, name); });
    } catch (const std::exception&) {
      state_.drop([&](int shard) { return shard == incoming->shard; });
      throw;
    }
  });
  for (const ShardMove& each : moves) owners_[each.shard].push_back(each.to);
  settle();
}

void ShardGroup::gather(const std::vector<at::Tensor>& by_parameter) {
  const int me = communicator_.rank();
  std::vector<Send> sends;
  std::vector<Receive> receives;
  for (int shard = 0; shard < state_.count(); ++shard) {
    const std::vector<int>& owners = owners_[shard];
    for (const DenseShards::Piece& piece : state_.dense()->pieces(shard)) {
      const at::Tensor& whole = by_parameter[piece.index];
      const std::span bytes{static_cast<std::byte*>(whole.data_ptr()) + (piece.first * whole.element_size()),
                            static_cast<std::size_t>(piece.count * whole.element_size())};
      if (!state_.holds(shard)) receives.push_back({owners.front(), bytes});
      for (int peer = 0; owners.front() == me && peer < communicator_.size(); ++peer) {
        if (std::ranges::count(owners, peer) == 0) sends.push_back({peer, bytes});
      }
    }
  }
  state_.compute().kernels().synchronize();
  communicator_.exchange(sends, receives);
  host_.barrier();
}

void ShardGroup::gather_weights() {
  std::vector<at::Tensor> weights;
  for (const Parameter& each : state_.dense_parameters()) weights.push_back(each.tensor);
  if (!weights.empty()) gather(weights);
}

std::vector<at::Tensor> ShardGroup::gather_averages() {
  std::vector<at::Tensor> averages;
  if (state_.dense_parameters().empty() || state_.settings().ema == 0) return averages;
  together(host_, [&] {
    for (const Parameter& each : state_.dense_parameters()) averages.push_back(at::empty_like(each.tensor));
    for (int shard = 0; shard < state_.count(); ++shard) {
      if (!state_.holds(shard)) continue;
      for (const DenseShards::Piece& piece : state_.dense()->pieces(shard))
        piece.in(averages[piece.index]).copy_(piece.state.at(kAverage));
    }
  });
  gather(averages);
  return averages;
}

void ShardGroup::check_copies() {
  if (std::ranges::all_of(owners_, [](const std::vector<int>& each) { return each.size() == 1; })) return;
  std::vector<std::int64_t> differences(state_.count());
  for (int shard = 0; const std::uint64_t sum : state_.checksums()) {
    if (owners_[shard].size() == 2) differences[shard] = static_cast<std::int64_t>(is_primary(shard) ? sum : -sum);
    ++shard;
  }
  host_.sum(differences);
  const auto odd = std::ranges::find_if(differences, [](std::int64_t each) { return each != 0; });
  if (odd == differences.end()) return;
  const std::vector<int>& owners = owners_[odd - differences.begin()];
  throw AgreedFailure{kExitFailed, text("after step ", state_.version().step, ", shard ", odd - differences.begin(),
                                        " on rank ", owners[0], " differs from that on rank ", owners[1],
                                        ", so that hardware is likely faulty. Run the same command to continue from "
                                        "the last checkpoint.")};
}

}  // namespace lockstep
