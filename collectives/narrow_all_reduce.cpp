#include "collectives/narrow_all_reduce.h"

namespace lockstep {

// The integers, and the marks of overflows too, are packed into words that every transport can sum.
constexpr std::size_t kWordBytes = sizeof(std::uint64_t);
constexpr std::size_t kMostGathered = 1 << 14;  // Blocks. It bounds the scratch memory.

NarrowAllReduce::NarrowAllReduce(Communicator& communicator, std::size_t count, NarrowFormat format, DType whole_type,
                                 float* ranges)
    : communicator_(communicator),
      blocks_(count / kNarrowBlock),
      format_(format),
      whole_type_(whole_type),
      ranges_(ranges),
      words_(communicator.allocate(count * format.bits / 8)),
      overflows_(communicator.allocate(((blocks_ * sizeof(std::uint16_t) / kWordBytes) + 1) * kWordBytes)),
      next_ranges_(communicator.device().allocate(blocks_ * sizeof(float))),
      overflows_on_host_(communicator.device().allocate_host(overflows_.size())),
      places_on_host_(communicator.device().allocate_host(blocks_ * sizeof(std::int64_t))),
      places_(communicator.device().allocate(blocks_ * sizeof(std::int64_t))),
      gathered_(communicator.device().allocate(std::min(blocks_, kMostGathered) * kNarrowBlock * size_of(whole_type))) {
}

NarrowBlocks NarrowAllReduce::blocks_from(std::size_t first) const {
  return {.format = format_,
          .words = words_.as<std::uint64_t>() + (first * format_.bits / 8 / kWordBytes),
          .overflows = overflows_.as<std::uint16_t>() + (first / kNarrowBlock),
          .ranges = ranges_ + (first / kNarrowBlock)};
}

void NarrowAllReduce::clear(Device& device) {
  for (const Buffer* buffer : {&words_, &overflows_}) device.zero(buffer->data(), buffer->size());
}

void NarrowAllReduce::add(Device& device, std::size_t first, std::span<const float> values, float factor,
                          std::uint64_t seed) {
  device.dense().add_narrow(blocks_from(first), values.data(), values.size(), factor, seed + (first / kNarrowBlock));
}

void NarrowAllReduce::read(Device& device, float* totals) {
  device.dense().from_narrow(totals, next_ranges_.as<float>(), blocks_from(0), blocks_);
}

void NarrowAllReduce::adapt_ranges(Device& device) { device.copy(ranges_, next_ranges_.data(), next_ranges_.size()); }

void NarrowAllReduce::reduce(std::size_t first, std::size_t count) {
  communicator_.all_reduce(blocks_from(first).words, count * format_.bits / 8 / kWordBytes, DType::kInt64);
}

void NarrowAllReduce::reduce_overflows(void* whole) {
  if (communicator_.size() == 1) return;
  Device& device = communicator_.device();
  communicator_.all_reduce(overflows_.data(), overflows_.size() / kWordBytes, DType::kInt64);
  device.copy(overflows_on_host_.data(), overflows_.data(), overflows_.size());
  communicator_.wait();

  std::size_t count = 0;
  for (std::size_t block = 0; block < blocks_; ++block) {
    if (overflows_on_host_.as<std::uint16_t>()[block] == 0) continue;
    places_on_host_.as<std::int64_t>()[count++] = static_cast<std::int64_t>(block);
  }
  device.copy(places_.data(), places_on_host_.data(), count * sizeof(std::int64_t));
  const std::size_t block_bytes = kNarrowBlock * size_of(whole_type_);
  for (std::size_t done = 0; done < count; done += kMostGathered) {
    const std::size_t part = std::min(kMostGathered, count - done);
    const std::int64_t* const places = places_.as<std::int64_t>() + done;
    device.dense().copy_blocks(gathered_.data(), nullptr, whole, places, part, block_bytes);
    communicator_.all_reduce(gathered_.data(), part * kNarrowBlock, whole_type_);
    device.dense().copy_blocks(whole, places, gathered_.data(), nullptr, part, block_bytes);
  }
}

}  // namespace lockstep
