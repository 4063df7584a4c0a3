#include "worker/trainer/statistics.h"

#include <ATen/ops/from_blob.h>

#include <map>

#include "worker/trainer/buckets.h"

namespace lockstep {

Statistics::Statistics(std::span<const ModelBuffer> buffers) {
  std::map<at::ScalarType, std::vector<at::Tensor>> by_type;
  for (const ModelBuffer& buffer : buffers) {
    if (!buffer.constant) by_type[buffer.tensor.scalar_type()].push_back(buffer.tensor);
  }
  for (const auto& [type, tensors] : by_type) {
    std::size_t length = 0;
    for (const at::Tensor& tensor : tensors) length += padded_count(tensor.numel());
    const at::Tensor live = tensors.front().new_zeros({static_cast<std::int64_t>(length)});

    std::size_t place = 0;
    for (const at::Tensor& tensor : tensors) {
      tensor.set_data(
          live.narrow(0, static_cast<std::int64_t>(place), tensor.numel()).view(tensor.sizes()).copy_(tensor));
      place += padded_count(tensor.numel());
    }
    blocks_.push_back({live, live.clone(), live.to(at::kFloat, false, /*copy=*/true), count_});
    count_ += length;
  }
}

void Statistics::remember() {
  for (const Block& block : blocks_) block.start.copy_(block.live);
}

void Statistics::restore() {
  for (const Block& block : blocks_) block.live.copy_(block.start);
}

void Statistics::collect(Accumulator& accumulator, std::byte* sums, std::int64_t samples) {
  for (const Block& block : blocks_) {
    block.change.copy_(block.live.sub_(block.start)).mul_(samples);
    accumulator.add(sums + (block.offset * size_of(accumulator.type())), block.change.const_data_ptr<float>(),
                    block.change.numel());
  }
  restore();
}

void Statistics::commit(const float* totals, std::int64_t samples) {
  for (const Block& block : blocks_) {
    // from_blob wants a mutable pointer, though this tensor is only read.
    block.change.copy_(
        at::from_blob(const_cast<float*>(totals) + block.offset, block.change.sizes(), block.change.options()));
    block.change.mul_(1 / static_cast<double>(samples));
    if (!block.live.is_floating_point()) block.change.round_();
    block.live.copy_(block.change).add_(block.start);
  }
}

}  // namespace lockstep
