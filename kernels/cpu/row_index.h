#pragma once

#include <algorithm>
#include <bit>
#include <limits>
#include <span>
#include <stdexcept>
#include <vector>

#include "base/random.h"

namespace lockstep {

// Numbers distinct ids in the order in which they first appear.
class RowIndex {
 public:
  using Row = std::uint32_t;

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] std::size_t capacity() const { return ids_.size(); }
  [[nodiscard]] std::int64_t* ids() { return ids_.data(); }  // By row.

  void clear() {
    if (size_ != 0) std::ranges::fill(slots_, kVacant);
    size_ = 0;
  }

  void grow(std::size_t capacity) {
    if (capacity >= kVacant) throw std::length_error("one step touches too many rows of one table to merge");
    std::vector<Row> slots(std::bit_ceil(2 * capacity), kVacant);
    ids_.resize(capacity);
    slots_ = std::move(slots);
    for (std::size_t row = 0; row < size_; ++row) slot_of(ids_[row]) = static_cast<Row>(row);
  }

  // There must be room for those that are new.
  void find_or_add(std::span<const std::int64_t> ids, Row* rows) {
    constexpr std::size_t kAhead = 16;
    for (std::size_t i = 0; i < ids.size(); ++i) {
      if (i + kAhead < ids.size()) __builtin_prefetch(&slots_[home_of(ids[i + kAhead])]);
      Row& row = slot_of(ids[i]);
      if (row == kVacant) {
        row = static_cast<Row>(size_);
        ids_[size_++] = ids[i];
      }
      rows[i] = row;
    }
  }

 private:
  static constexpr Row kVacant = std::numeric_limits<Row>::max();

  [[nodiscard]] std::size_t home_of(std::int64_t id) const {
    // Use the lower bits: owner_of() takes the upper ones, which are alike for all the ids of one owner.
    return scramble(static_cast<std::uint64_t>(id)) & (slots_.size() - 1);
  }

  Row& slot_of(std::int64_t id) {
    std::size_t slot = home_of(id);
    while (slots_[slot] != kVacant && ids_[slots_[slot]] != id) slot = (slot + 1) & (slots_.size() - 1);
    return slots_[slot];
  }

  std::size_t size_ = 0;
  std::vector<Row> slots_;  // Open addressing, at most half full.
  std::vector<std::int64_t> ids_;
};

}  // namespace lockstep
