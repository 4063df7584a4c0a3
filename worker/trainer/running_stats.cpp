#include "worker/trainer/running_stats.h"

#include <algorithm>
#include <map>

#include "worker/trainer/buckets.h"

namespace lockstep {

RunningStats::RunningStats(std::span<const NamedTensor> buffers, std::span<const std::string> unproven) {
  std::map<std::pair<bool, at::ScalarType>, std::vector<NamedTensor>> by_kind;
  for (const NamedTensor& buffer : buffers) {
    by_kind[{std::ranges::count(unproven, buffer.name) > 0, buffer.tensor.scalar_type()}].push_back(buffer);
  }
  for (const auto& [kind, alike] : by_kind) {
    std::size_t length = 0;
    for (const NamedTensor& buffer : alike) length += padded_count(buffer.tensor.numel());
    const at::Tensor live = alike.front().tensor.new_zeros({static_cast<std::int64_t>(length)});

    std::size_t offset = 0;
    for (const NamedTensor& buffer : alike) {
      const at::Tensor place = live.narrow(0, static_cast<std::int64_t>(offset), buffer.tensor.numel());
      members_.push_back({buffer, place.view(buffer.tensor.sizes()).copy_(buffer.tensor.detach()), blocks_.size()});
      buffer.tensor.set_data(members_.back().place);
      offset += padded_count(buffer.tensor.numel());
    }
    blocks_.push_back({live, live.clone(), live.to(at::kFloat, false, /*copy=*/true), count_});
    count_ += length;
    if (!kind.first) proven_count_ = count_;
  }
}

void RunningStats::reclaim_moved() {
  for (const Member& member : members_) {
    const auto& [name, tensor] = member.buffer;
    if (tensor.const_data_ptr() == member.place.const_data_ptr() && tensor.sizes() == member.place.sizes() &&
        tensor.strides() == member.place.strides()) {
      continue;
    }
    const at::Tensor given = tensor.detach().clone();
    tensor.set_data(member.place);
    member.place.copy_(TensorLayout{member.place}.of(given, name));
  }
}

std::vector<NamedTensor> RunningStats::unproven_changes() const {
  std::vector<NamedTensor> changes;
  for (const auto& [buffer, place, block] : members_) {
    if (blocks_[block].offset < proven_count_) continue;
    const at::Tensor start = blocks_[block].start.narrow(0, place.storage_offset(), place.numel());
    changes.push_back({buffer.name, place.flatten().to(at::kDouble).sub(start).cpu()});
  }
  return changes;
}

void RunningStats::snapshot() {
  for (const Block& block : blocks_) block.start.copy_(block.live);
}

void RunningStats::restore() {
  for (const Block& block : blocks_) block.live.copy_(block.start);
}

void RunningStats::collect(Accumulator& accumulator, std::byte* sums, std::int64_t samples) {
  for (const Block& block : blocks_) {
    block.change.copy_(block.live.sub_(block.start)).mul_(samples);
    accumulator.add(sums + (block.offset * size_of(accumulator.type())), block.change.const_data_ptr<float>(),
                    block.change.numel());
  }
  restore();
}

void RunningStats::commit(const float* totals, std::int64_t samples) {
  for (const Block& block : blocks_) {
    block.change.copy_(borrowed(totals + block.offset, block.change.sizes(), block.change.options()));
    block.change.mul_(1 / static_cast<double>(samples));
    if (!block.live.is_floating_point()) block.change.round_();
    block.live.copy_(block.change).add_(block.start);
  }
}

}  // namespace lockstep
