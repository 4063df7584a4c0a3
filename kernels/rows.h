// Kernels on the rows of an embedding gradient. Time and memory grow with the rows given, not with the table's size,
// except in to_dense() and from_dense().
#pragma once

#include <memory>
#include <span>

#include "base/random.h"
#include "kernels/types.h"

namespace lockstep {

struct OwnerHash {
  constexpr OwnerHash(int how_many, std::uint64_t any = 0) : count(how_many), salt(any) {}  // NOLINT(*-explicit-*)

  int count;
  std::uint64_t salt;  // Different salts give unrelated assignments.
};

// Assigns ids to owners by hash, since real ids are skewed, and ranges of them would load the owners unevenly.
constexpr int owner_of(std::int64_t id, OwnerHash owners) {
  const std::uint64_t hash = scramble(static_cast<std::uint64_t>(id) + owners.salt) >> 32;
  return static_cast<int>((hash * static_cast<std::uint64_t>(owners.count)) >> 32);
}

// Consecutive rows in device memory, whose count the host knows.
struct RowSpan {
  std::int64_t* ids = nullptr;
  std::byte* values = nullptr;
  std::size_t count = 0;
};

// Sums rows of equal id, in the order in which they were given. Its memory only grows, so a steady load allocates
// nothing.
class RowMerger {
 public:
  virtual ~RowMerger() = default;

  virtual void clear() = 0;
  // Like clear(), but the sums may then be kept in `room` for as long as they fit. It must last until the next clear.
  virtual void clear_into(std::span<std::byte> /*room*/) { clear(); }
  // Ids lie within the table. Later calls on the device may overwrite both arrays.
  virtual void add(const std::int64_t* ids, const void* values, std::size_t count) = 0;
  // Straight after clear(), a merger may lend its own memory for `count` rows of distinct ids. Rows that are written
  // there and then passed to the first add() are not copied. Returns an empty span if that would save nothing.
  virtual RowSpan lend(std::size_t /*count*/) { return {}; }
  // Valid until the next clear(), which must precede any further add().
  virtual Rows finish() = 0;
  // Like finish(), for a host that will not wait for the count: rows past it, up to the capacity, are zeros and repeat
  // earlier ids. Only a merger whose capacity can exceed its count has to override this.
  virtual Rows finish_padded() { return finish(); }
};

class RowKernels {
 public:
  virtual ~RowKernels() = default;

  [[nodiscard]] virtual std::unique_ptr<RowMerger> make_merger(TableShape table) = 0;

  // Writes counts[0, owners).
  virtual void count_by_owner(std::int64_t* counts, const Rows& rows, OwnerHash owners) = 0;
  // Copies the rows so that owner 0's come first, then owner 1's, and so on.
  virtual void group_by_owner(std::int64_t* ids, void* values, const Rows& rows, TableShape table,
                              OwnerHash owners) = 0;

  // The dense form is the whole table, then one mark a row that is non-zero if it was touched, all of the table's type:
  // rows * (width + 1) elements. to_dense() writes all of it.
  virtual void to_dense(void* dense, const Rows& rows, TableShape table) = 0;
  virtual void from_dense(std::int64_t* ids, void* values, std::int64_t* count, const void* dense,
                          TableShape table) = 0;
};

}  // namespace lockstep
