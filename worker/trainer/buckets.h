// Packs gradients into buckets, since a message for each tensor would spend most of its time on latency. The layout
// follows parameter order, never arrival order: all ranks must agree on it without talking.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "kernels/dense.h"
#include "worker/settings/settings.h"

namespace lockstep {

// Rounds a count of elements up, so that the next tensor starts on a cache line.
constexpr std::size_t padded_count(std::size_t count, std::size_t grain = 16) {
  return (count + grain - 1) / grain * grain;
}

struct Bucket {
  std::size_t offset = 0;  // In elements.
  std::size_t count = 0;
  bool may_be_rounded = true;  // On the wire.
};

struct Slot {
  std::size_t offset = 0;
  std::size_t bucket = 0;
};

struct BucketLayout {
  std::vector<Slot> slots;  // By parameter. Their offsets do not depend on the buckets' size.
  std::vector<Bucket> buckets;
  std::size_t count = 0;
};

// Parameters go in reverse, as backward reaches them. A bucket closes once it holds `bucket_count` elements. With an
// integer wire, no two parameters share a block.
inline BucketLayout lay_out_buckets(std::span<const std::size_t> counts, std::size_t bucket_count, WireFormat wire) {
  BucketLayout layout{.slots = std::vector<Slot>(counts.size())};
  for (std::size_t parameter = counts.size(); parameter-- > 0;) {
    if (layout.buckets.empty() || layout.buckets.back().count >= bucket_count) {
      layout.buckets.push_back({.offset = layout.count});
    }
    layout.slots[parameter] = {.offset = layout.count, .bucket = layout.buckets.size() - 1};
    const std::size_t count =
        is_integer(wire) ? padded_count(counts[parameter], kNarrowBlock) : padded_count(counts[parameter]);
    layout.buckets.back().count += count;
    layout.count += count;
  }
  return layout;
}

}  // namespace lockstep
