#include "worker/shards/id_index.h"

#include <limits>

namespace lockstep {
namespace {

constexpr std::size_t kIdsAhead = 16;

}  // namespace

std::size_t IdIndex::bytes_for(std::size_t count) const {
  return (count * sizeof(std::int64_t)) + (std::max(slot_count_, std::bit_ceil(2 * count)) * sizeof(Slot));
}

void IdIndex::find_all(std::span<const std::int64_t> ids, std::int64_t* numbers) const {
  const Slot* const slots = slots_.as<Slot>();
  for (std::size_t at = 0; at < ids.size(); ++at) {
    if (size_ > 0 && at + (2 * kIdsAhead) < ids.size()) {
      __builtin_prefetch(slots + home_of(ids[at + (2 * kIdsAhead)]));
      __builtin_prefetch(ids_.as<std::int64_t>() + std::max<Slot>(slots[home_of(ids[at + kIdsAhead])], 1) - 1);
    }
    numbers[at] = find(ids[at]);
  }
}

void IdIndex::reserve(std::size_t count) {
  if (count >= std::numeric_limits<Slot>::max()) throw std::bad_alloc{};
  ids_.reserve(count * sizeof(std::int64_t));
  if (2 * count <= slot_count_) return;
  GrowingArray slots;
  slots.reserve(std::bit_ceil(2 * count) * sizeof(Slot));
  slots_ = std::move(slots);
  slots = {};  // Frees the old ones before the new ones take memory.
  slot_count_ = std::bit_ceil(2 * count);
  const std::span<const std::int64_t> all = ids();
  for (std::size_t number = 0; number < all.size(); ++number) {
    if (number + kIdsAhead < all.size()) __builtin_prefetch(slots_.as<Slot>() + home_of(all[number + kIdsAhead]));
    slot_of(all[number]) = static_cast<Slot>(number + 1);
  }
}

void IdIndex::insert_all(std::span<const std::int64_t> ids) {
  reserve(size_ + ids.size());
  for (std::size_t at = 0; at < ids.size(); ++at) {
    if (at + kIdsAhead < ids.size()) __builtin_prefetch(slots_.as<Slot>() + home_of(ids[at + kIdsAhead]));
    insert(ids[at]);
  }
}

// Later entries of the run move back into the gap if their homes allow it, so that no search stops short.
void IdIndex::remove(std::int64_t number) {
  auto* const ids = ids_.as<std::int64_t>();
  Slot* const slots = slots_.as<Slot>();
  const std::size_t mask = slot_count_ - 1;
  auto gap = static_cast<std::size_t>(&slot_of(ids[number]) - slots);
  for (std::size_t at = (gap + 1) & mask; slots[at] != 0; at = (at + 1) & mask) {
    if (((at - home_of(ids[slots[at] - 1])) & mask) >= ((at - gap) & mask)) slots[std::exchange(gap, at)] = slots[at];
  }
  slots[gap] = 0;
  if (std::cmp_equal(number, --size_)) return;
  slot_of(ids[size_]) = static_cast<Slot>(number + 1);
  ids[number] = ids[size_];
}

void IdIndex::clear() {
  if (std::exchange(size_, 0) > 0) std::fill_n(slots_.as<Slot>(), slot_count_, 0);
}

}  // namespace lockstep
