#include "worker/plan/block_order.h"

#include <numeric>

#include "base/random.h"
#include "worker/plan/permutation.h"
#include "worker/plan/sample.h"

namespace lockstep {

BlockOrder::BlockOrder(std::vector<std::int64_t> ends, std::int64_t partitions, std::int64_t window, std::uint64_t seed)
    : ends_(std::move(ends)), partitions_(partitions), window_((window + partitions - 1) / partitions), seed_(seed) {}

// Files are often sorted by class, source or date. So the blocks are split into as many strata as are open at a time,
// and each round of windows gets one from every stratum.
std::vector<std::int64_t> BlockOrder::permuted_blocks(std::int64_t epoch) const {
  const std::int64_t count = std::ssize(ends_);
  std::vector<std::int64_t> blocks(window_ == 0 ? count : 0);
  std::iota(blocks.begin(), blocks.end(), 0);
  if (window_ == 0) return blocks;

  const std::int64_t mean_size = ends_.back() / count;
  const std::int64_t seats = std::clamp<std::int64_t>(window_ / mean_size, 1, (count / partitions_) + 1);
  const std::int64_t strata = seats * partitions_;
  const std::uint64_t seed = derive_seed(seed_, SeedUse::kBlocks, epoch);
  blocks.reserve(count);
  for (std::int64_t partition = 0; partition < partitions_; ++partition) {
    for (std::int64_t round = 0; round * strata < count; ++round) {
      const Permutation seating{strata, derive_seed(seed, 0, round)};
      for (std::int64_t seat = partition * seats; seat < (partition + 1) * seats; ++seat) {
        const std::int64_t stratum = seating[seat];
        const std::int64_t first = stratum * count / strata;
        const std::int64_t size = ((stratum + 1) * count / strata) - first;
        if (round < size) blocks.push_back(first + Permutation{size, derive_seed(seed, 1, stratum)}[round]);
      }
    }
  }
  return blocks;
}

const BlockOrder::Sequence& BlockOrder::sequence_of(std::int64_t epoch) {
  constexpr std::size_t kKept = 3;  // The present epoch, the next, and the first, which the balancer samples.
  if (const auto known = std::ranges::find(recent_, epoch, &Sequence::epoch); known != recent_.end()) return *known;
  if (recent_.size() == kKept) recent_.pop_front();
  Sequence& sequence = recent_.emplace_back(Sequence{epoch, permuted_blocks(epoch)});
  sequence.ends.reserve(ends_.size());
  std::int64_t end = 0;
  for (const std::int64_t block : sequence.blocks) {
    sequence.ends.push_back(end += ends_[block] - (block > 0 ? ends_[block - 1] : 0));
  }
  return sequence;
}

std::int64_t BlockOrder::at(const Stretch& stretch, std::int64_t offset) {
  if (window_ == 0) return stretch.first + offset;
  const std::int64_t start = stretch.first + (offset / window_ * window_);
  const Permutation within{std::min(window_, stretch.first + stretch.size - start),
                           derive_seed(seed_, SeedUse::kOrder, stretch.epoch, start)};
  const std::int64_t position = start + within[offset % window_];
  const Sequence& sequence = sequence_of(stretch.epoch);
  const auto place = std::ranges::upper_bound(sequence.ends, position) - sequence.ends.begin();
  return ends_[sequence.blocks[place]] - (sequence.ends[place] - position);
}

std::vector<std::int64_t> BlockOrder::blocks_in(const Stretch& stretch) {
  const Sequence& sequence = sequence_of(stretch.epoch);
  std::vector<std::int64_t> positions;
  auto place = std::ranges::upper_bound(sequence.ends, stretch.first) - sequence.ends.begin();
  for (std::int64_t end = stretch.first; end < stretch.first + stretch.size; end = sequence.ends[place++]) {
    positions.push_back(ends_[sequence.blocks[place]] - 1);
  }
  return positions;
}

}  // namespace lockstep
