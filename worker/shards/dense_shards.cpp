#include "worker/shards/dense_shards.h"

#include <ATen/ops/_foreach_copy.h>
#include <ATen/ops/tensor.h>

#include "base/random.h"
#include "base/text.h"
#include "worker/state/restore.h"

namespace lockstep {
namespace {

float* data_or_null(const DenseShards::Piece& piece, std::string_view prefix) {
  const auto found = piece.state.find(prefix);
  return found != piece.state.end() ? found->second.data_ptr<float>() : nullptr;
}

// Treats the parameters as one array, of which each shard from `shard` on gets an equal range.
void cut_evenly(std::span<const Parameter> parameters, std::size_t shard,
                std::vector<std::vector<DenseShards::Piece>>& to) {
  constexpr std::int64_t kGrain = 16;
  std::int64_t all = 0;
  for (const Parameter& each : parameters) all += each.tensor.numel();
  const std::int64_t share = ((all / std::ssize(to) / kGrain) + 1) * kGrain;
  std::int64_t room = share;
  for (const Parameter& each : parameters) {
    for (std::int64_t first = 0; first < each.tensor.numel();) {
      const std::int64_t count = std::min(room, each.tensor.numel() - first);
      to[shard % to.size()].push_back({.parameter = each, .first = first, .count = count});
      first += count;
      room -= count;
      if (room > 0) continue;
      room = share;
      ++shard;
    }
  }
}

}  // namespace

void follow_written(const at::Tensor& master, const at::Tensor& weights) {
  master.copy_(master.where(master.to(weights.scalar_type()).eq(weights), weights.to(at::kFloat)));
}

at::Tensor DenseShards::Piece::in(const at::Tensor& whole) const {
  return whole.variable_data().as_strided({count}, {1}, whole.storage_offset() + first);
}

template <class Visit>
void DenseShards::for_each_held(const Visit& visit) {
  for (std::size_t shard = 0; shard < by_shard_.size(); ++shard) {
    if (held_[shard]) std::ranges::for_each(by_shard_[shard], visit);
  }
}

void DenseShards::cut(const std::vector<Parameter>& dense, const std::set<std::string>& thawed,
                      const std::vector<bool>& held) {
  held_ = held;
  by_shard_.resize(held.size());
  std::set<std::string> known;
  for (const std::vector<Piece>& pieces : by_shard_) {
    for (const Piece& piece : pieces) known.insert(piece.parameter.name);
  }
  std::vector<Parameter> from_the_start;
  std::map<std::string, std::size_t> indices;
  for (const Parameter& each : dense) {
    indices.emplace(each.name, indices.size());
    if (known.contains(each.name)) continue;
    if (thawed.contains(each.name)) {
      cut_evenly({&each, 1}, scramble(std::hash<std::string>{}(each.name)) % held.size(), by_shard_);
    } else {
      from_the_start.push_back(each);
    }
  }
  cut_evenly(from_the_start, 0, by_shard_);
  for (std::vector<Piece>& pieces : by_shard_) {
    for (Piece& piece : pieces) piece.index = indices.at(piece.parameter.name);
    std::ranges::sort(pieces, {}, &Piece::index);  // Ranks may have thawed them in different orders.
  }
  for_each_held([&](Piece& piece) {
    if (!known.contains(piece.parameter.name)) start(piece);
  });
}

void DenseShards::start(Piece& piece) const {
  const at::Tensor weights = piece.in(piece.parameter.tensor);
  const auto copy = [&] { return weights.to(at::kFloat, /*non_blocking=*/false, /*copy=*/true); };
  const auto zeros = [&] { return weights.new_zeros({piece.count}, at::kFloat); };
  if (weights.scalar_type() != at::kFloat) piece.state[Registry::kMasterPrefix] = copy();
  if (has_first_moment(settings_, settings_.optimizer)) piece.state[kFirstMoment] = zeros();
  if (has_second_moment(settings_.optimizer)) piece.state[kSecondMoment] = zeros();
  if (settings_.ema > 0) piece.state[kAverage] = copy();
}

std::int64_t DenseShards::bytes() const {
  std::size_t all = 0;
  for (const std::vector<Piece>& pieces : by_shard_) {
    for (const Piece& piece : pieces) all += piece.state.size() * piece.count * sizeof(float);
  }
  return static_cast<std::int64_t>(all);
}

void DenseShards::hold(int shard) {
  held_[shard] = true;
  for (Piece& piece : by_shard_[shard]) start(piece);
}

void DenseShards::drop(int shard) {
  held_[shard] = false;
  for (Piece& piece : by_shard_[shard]) piece.state.clear();
}

void DenseShards::point_at(const std::function<const float*(std::size_t)>& gradient_of) {
  for_each_held([&](Piece& piece) { piece.gradient = gradient_of(piece.index) + piece.first; });
}

void DenseShards::copy_gradients() {
  std::size_t count = 0;
  for_each_held([&](const Piece& piece) { count += piece.count; });
  kept_ = device_.allocate(count * sizeof(float));
  auto* next = kept_.as<float>();
  for_each_held([&](Piece& piece) {
    device_.copy(next, piece.gradient, piece.count * sizeof(float));
    piece.gradient = std::exchange(next, next + piece.count);
  });
}

void DenseShards::update(const UpdateScalars& update, std::span<const std::int64_t> steps) {
  queued_.clear();
  std::vector<at::Tensor> rounded;
  std::vector<at::Tensor> masters;
  for_each_held([&](const Piece& piece) {
    const std::int64_t step = steps[piece.index];
    if (step == 0 && settings_.ema == 0) return;
    float* const master = data_or_null(piece, Registry::kMasterPrefix);
    const UpdateTarget target{master != nullptr ? master : piece.parameter.tensor.data_ptr<float>() + piece.first,
                              data_or_null(piece, kFirstMoment), data_or_null(piece, kSecondMoment),
                              data_or_null(piece, kAverage)};
    queued_.push_back({target, step > 0 ? piece.gradient : nullptr, static_cast<std::size_t>(piece.count),
                       update_rule(settings_, update, piece.parameter.decays, std::max<std::int64_t>(step, 1))});
    if (master == nullptr) return;
    rounded.push_back(piece.in(piece.parameter.tensor));
    masters.push_back(piece.state.at(Registry::kMasterPrefix));
  });
  device_.updates().update_all(queued_);
  if (!rounded.empty()) at::_foreach_copy_(rounded, masters);
}

void DenseShards::follow_write(const at::Tensor& parameter) {
  if (parameter.scalar_type() == at::kFloat) return;
  for_each_held([&](const Piece& piece) {
    if (piece.parameter.tensor.is_same(parameter))
      follow_written(piece.state.at(Registry::kMasterPrefix), piece.in(parameter));
  });
}

void DenseShards::export_shard(int shard, bool with_weights, std::vector<NamedTensor>& to) const {
  for (const Piece& piece : by_shard_[shard]) {
    const auto& [name, tensor, table, decays] = piece.parameter;
    for (const auto& [prefix, values] : piece.state)
      to.push_back({piece_name(text(prefix, name), piece.first), values});
    if (with_weights) to.push_back({piece_name(text(Registry::kModelPrefix, name), piece.first), piece.in(tensor)});
    if (!tensor.is_contiguous()) to.push_back({text(kStrides, name), at::tensor(tensor.strides())});
  }
}

}  // namespace lockstep
