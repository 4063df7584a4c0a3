// Packs gradients into buckets, since a message for each tensor would spend most of its time on latency. The layout
// follows parameter order, never arrival order: all ranks must agree on it without talking.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace lockstep {

// Rounds a count of elements up, so that the next tensor starts on a cache line.
constexpr std::size_t padded_count(std::size_t count) { return (count + 15) / 16 * 16; }

struct Bucket {
  std::size_t offset = 0;  // In elements.
  std::size_t count = 0;
  bool allows_bf16 = true;  // On the wire.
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

// Parameters go in reverse, as backward reaches them. A bucket closes once it holds `bucket_count` elements.
inline BucketLayout lay_out_buckets(std::span<const std::size_t> counts, std::size_t bucket_count) {
  BucketLayout layout{.slots = std::vector<Slot>(counts.size())};
  for (std::size_t parameter = counts.size(); parameter-- > 0;) {
    if (layout.buckets.empty() || layout.buckets.back().count >= bucket_count) {
      layout.buckets.push_back({.offset = layout.count});
    }
    layout.slots[parameter] = {.offset = layout.count, .bucket = layout.buckets.size() - 1};
    layout.buckets.back().count += padded_count(counts[parameter]);
    layout.count += padded_count(counts[parameter]);
  }
  return layout;
}

}  // namespace lockstep
