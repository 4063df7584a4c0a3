#pragma once

#include <cstdint>
#include <span>

#include "base/random.h"
#include "worker/shards/growing_array.h"

namespace lockstep {

// Numbers distinct ids from 0 up, without gaps.
class IdIndex {
 public:
  static constexpr std::int64_t kAbsent = -1;

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] std::span<const std::int64_t> ids() const { return {ids_.as<std::int64_t>(), size_}; }  // By number.
  [[nodiscard]] std::size_t bytes() const { return bytes_for(size_); }
  [[nodiscard]] std::size_t bytes_for(std::size_t count) const;

  [[nodiscard]] std::int64_t find(std::int64_t id) const {
    return size_ == 0 ? kAbsent : std::int64_t{slot_of(id)} - 1;
  }
  void find_all(std::span<const std::int64_t> ids, std::int64_t* numbers) const;  // Faster, as it prefetches.

  void reserve(std::size_t count);  // Throws std::bad_alloc. insert() needs the room.
  std::int64_t insert(std::int64_t id) {
    Slot& slot = slot_of(id);
    if (slot == 0) {
      ids_.as<std::int64_t>()[size_++] = id;
      slot = static_cast<Slot>(size_);
    }
    return std::int64_t{slot} - 1;
  }
  void insert_all(std::span<const std::int64_t> ids);

  void remove(std::int64_t number);  // The last id takes over its number.
  void clear();

 private:
  using Slot = std::uint32_t;  // One more than the number, or zero if vacant.

  // Uses the hash's lower bits: the upper ones choose the shard, and so are alike for many of one owner's ids.
  [[nodiscard]] std::size_t home_of(std::int64_t id) const {
    return scramble(static_cast<std::uint64_t>(id)) & (slot_count_ - 1);
  }

  [[nodiscard]] Slot& slot_of(std::int64_t id) const {
    Slot* const slots = slots_.as<Slot>();
    std::size_t at = home_of(id);
    while (slots[at] != 0 && ids_.as<std::int64_t>()[slots[at] - 1] != id) at = (at + 1) & (slot_count_ - 1);
    return slots[at];
  }

  GrowingArray ids_;
  GrowingArray slots_;  // Open addressing, at most half full.
  std::size_t slot_count_ = 0;
  std::size_t size_ = 0;
};

}  // namespace lockstep
