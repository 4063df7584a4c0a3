#include "kernels/cpu/kernels.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <functional>
#include <limits>
#include <span>
#include <stdexcept>
#include <vector>

#include "kernels/cpu/memory.h"

namespace lockstep {
namespace {

// Sums elements of type T. Integers are unsigned here, so that they wrap.
template <class T>
class HashMerger final : public RowMerger {
 public:
  HashMerger(TableShape table, MemoryMeter meter)
      : meter_(std::move(meter)),
        table_rows_(static_cast<std::size_t>(table.rows)),
        width_(static_cast<std::size_t>(table.width)) {}

  void clear() override {
    if (size_ != 0) std::ranges::fill(slots_, kVacant);
    size_ = 0;
    grew_ = false;
  }

  // Looks up a block's rows before it moves any values, so that sum_rows() can prefetch them.
  void add(const std::int64_t* ids, const void* values, std::size_t count) override {
    const bool in_place = size_ == 0 && ids == ids_.data();
    for (std::size_t done = 0; done < count; done += kBlock) {
      const std::size_t block = std::min(kBlock, count - done);
      if (!holds(size_ + block)) grow(size_ + block);
      const std::size_t first_new = size_;
      find_rows({ids + done, block});
      if (!in_place) sum_rows(static_cast<const T*>(values) + done * width_, block, first_new);
    }
  }

  RowSpan lend(std::size_t count) override {
    if (!holds(count)) grow(count);
    return {ids_.data(), values_.data(), count};
  }

  Rows finish() override {
    // If this step grew the buffers and nearly filled them, grow now, or a slightly fuller step would have to.
    if (grew_ && !holds(size_ + size_ / 8 + kBlock)) grow(size_ + kBlock);
    count_ = static_cast<std::int64_t>(size_);
    return {.ids = ids_.data(), .values = values_.data(), .count = &count_, .capacity = size_};
  }

 private:
  using Row = std::uint32_t;
  static constexpr Row kVacant = std::numeric_limits<Row>::max();
  static constexpr std::size_t kBlock = 512;
  static constexpr std::size_t kRowsAhead = 8;
  static constexpr std::size_t kLine = 64 / sizeof(T);  // The elements in a cache line.

  [[nodiscard]] std::size_t home_of(std::int64_t id) const {
    // Use the lower bits: owner_of() takes the upper ones, which are alike for all the ids of one owner.
    return scramble(static_cast<std::uint64_t>(id)) & (slots_.size() - 1);
  }

  Row& slot_of(std::int64_t id) {
    std::size_t slot = home_of(id);
    while (slots_[slot] != kVacant && ids_[slots_[slot]] != id) slot = (slot + 1) & (slots_.size() - 1);
    return slots_[slot];
  }

  [[nodiscard]] bool holds(std::size_t rows) const { return std::min(rows, table_rows_) <= ids_.size(); }

  void grow(std::size_t rows) {
    const std::size_t capacity = std::min(rows + rows / 2, table_rows_);
    if (capacity >= kVacant) throw std::length_error("one step touches too many rows of one table to merge");
    Buffer values = meter_.count(allocate_on_cpu(capacity * width_ * sizeof(T)));
    std::memset(values.data(), 0, values.size());  // Takes the page faults now, rather than in some later step.
    std::vector<Row> slots(std::bit_ceil(4 * capacity), kVacant);
    ids_.resize(capacity);
    std::copy_n(values_.as<T>(), size_ * width_, values.as<T>());
    values_ = std::move(values);
    slots_ = std::move(slots);
    grew_ = true;
    for (std::size_t row = 0; row < size_; ++row) slot_of(ids_[row]) = static_cast<Row>(row);
  }

  void find_rows(std::span<const std::int64_t> ids) {
    for (const std::int64_t id : ids) __builtin_prefetch(&slots_[home_of(id)]);
    for (std::size_t i = 0; i < ids.size(); ++i) {
      Row& row = slot_of(ids[i]);
      if (row == kVacant) {
        row = static_cast<Row>(size_);
        ids_[size_++] = ids[i];
      }
      targets_[i] = row;
    }
  }

  void sum_rows(const T* from, std::size_t count, std::size_t next_new) {
    T* const sums = values_.as<T>();
    for (std::size_t i = 0; i < count; ++i, from += width_) {
      if (i + kRowsAhead < count) {
        prefetch_row(sums + targets_[i + kRowsAhead] * width_, width_);
        prefetch_row(from + kRowsAhead * width_, width_);
      }
      T* into = sums + targets_[i] * width_;
      if (targets_[i] == next_new) {
        combine_row(into, from, [](T /*stale*/, T value) { return value; });
        ++next_new;
      } else {
        combine_row(into, from, std::plus<T>{});
      }
    }
  }

  // This loop is bound by memory, so it needs no dispatch: AVX-512 is no faster than the baseline's vectors.
  template <class Combine>
  void combine_row(T* __restrict into, const T* __restrict from, Combine combine) const {
    std::size_t at = 0;
    for (; at + kLine <= width_; at += kLine) {
      for (std::size_t lane = 0; lane < kLine; ++lane) into[at + lane] = combine(into[at + lane], from[at + lane]);
    }
    for (; at < width_; ++at) into[at] = combine(into[at], from[at]);
  }

  MemoryMeter meter_;
  std::size_t table_rows_;
  std::size_t width_;
  std::size_t size_ = 0;
  std::int64_t count_ = 0;
  bool grew_ = false;       // Since the last clear().
  std::vector<Row> slots_;  // Open addressing, at most a quarter full.
  std::vector<std::int64_t> ids_;
  Buffer values_;
  std::array<Row, kBlock> targets_{};
};

// Calls `body` with a value of the type in which the table's elements are summed.
template <class Body>
auto with_element(TableShape table, Body body) {
  if (table.type == DType::kFloat64) throw std::invalid_argument("rows are summed as float or as fixed point");
  return table.type == DType::kFloat32 ? body(float{}) : body(std::uint64_t{});
}

std::span<const std::int64_t> ids_of(const Rows& rows) {
  return {rows.ids, rows.capacity == 0 ? 0 : static_cast<std::size_t>(*rows.count)};
}

void copy_row(void* to, std::int64_t to_row, const void* from, std::int64_t from_row, TableShape table) {
  const std::size_t bytes = table.row_bytes();
  std::memcpy(static_cast<std::byte*>(to) + static_cast<std::size_t>(to_row) * bytes,
              static_cast<const std::byte*>(from) + static_cast<std::size_t>(from_row) * bytes, bytes);
}

class CpuRowKernels final : public RowKernels {
 public:
  explicit CpuRowKernels(MemoryMeter meter) : meter_(std::move(meter)) {}

  std::unique_ptr<RowMerger> make_merger(TableShape table) override {
    return with_element(table, [&]<class T>(T) -> std::unique_ptr<RowMerger> {
      return std::make_unique<HashMerger<T>>(table, meter_);
    });
  }

  void count_by_owner(std::int64_t* counts, const Rows& rows, int owners) override {
    std::fill_n(counts, owners, 0);
    for (const std::int64_t id : ids_of(rows)) ++counts[owner_of(id, owners)];
  }

  void group_by_owner(std::int64_t* ids, void* values, const Rows& rows, TableShape table, int owners) override {
    next_of_owner_.resize(static_cast<std::size_t>(owners));
    count_by_owner(next_of_owner_.data(), rows, owners);
    std::int64_t start = 0;
    for (std::int64_t& next : next_of_owner_) start += std::exchange(next, start);
    std::int64_t row = 0;
    for (const std::int64_t id : ids_of(rows)) {
      const std::int64_t position = next_of_owner_[static_cast<std::size_t>(owner_of(id, owners))]++;
      ids[position] = id;
      copy_row(values, position, rows.values, row++, table);
    }
  }

  void to_dense(void* dense, const Rows& rows, TableShape table) override {
    with_element(table, [&]<class T>(T) {
      std::fill_n(static_cast<T*>(dense), table.rows * (table.width + 1), T{0});
      T* marks = static_cast<T*>(dense) + table.rows * table.width;
      std::int64_t row = 0;
      for (const std::int64_t id : ids_of(rows)) {
        marks[id] = 1;
        copy_row(dense, id, rows.values, row++, table);
      }
    });
  }

  void from_dense(std::int64_t* ids, void* values, std::int64_t* count, const void* dense, TableShape table) override {
    with_element(table, [&]<class T>(T) {
      const T* marks = static_cast<const T*>(dense) + table.rows * table.width;
      std::int64_t found = 0;
      for (std::int64_t id = 0; id < table.rows; ++id) {
        if (marks[id] == 0) continue;
        ids[found] = id;
        copy_row(values, found++, dense, id, table);
      }
      *count = found;
    });
  }

 private:
  MemoryMeter meter_;
  std::vector<std::int64_t> next_of_owner_;
};

}  // namespace

std::unique_ptr<RowKernels> make_cpu_row_kernels(const MemoryMeter& meter) {
  return std::make_unique<CpuRowKernels>(meter);
}

}  // namespace lockstep
