#include "kernels/cpu/kernels.h"

#include <algorithm>
#include <cstring>
#include <span>
#include <stdexcept>
#include <vector>

#include "kernels/cpu/memory.h"
#include "kernels/cpu/row_index.h"
#include "kernels/cpu/sum.h"

namespace lockstep {
namespace {

class HashMerger final : public RowMerger {
 public:
  HashMerger(TableShape table, MemoryMeter meter)
      : meter_(std::move(meter)), table_(table), table_rows_(static_cast<std::size_t>(table.rows)) {}

  void clear() override { clear_into({}); }

  void clear_into(std::span<std::byte> room) override {
    const bool is_likely_enough = room.size() >= std::min(index_.size() + kBlock, table_rows_) * table_.row_bytes();
    if (is_likely_enough) own_ = {};
    sums_ = is_likely_enough ? room : std::span{own_.data(), own_.size()};
    index_.clear();
    grew_ = false;
  }

  // Looks up all rows before it moves any values, which can then be prefetched, and do not evict the index.
  void add(const std::int64_t* ids, const void* values, std::size_t count) override {
    const bool in_place = index_.size() == 0 && ids == index_.ids();
    const std::size_t first_new = index_.size();
    if (places_.size() < count) places_.resize(count + count / 2);
    for (std::size_t done = 0; done < count; done += kBlock) {
      const std::size_t block = std::min(kBlock, count - done);
      make_room(index_.size() + block);
      index_.find_or_add({ids + done, block}, places_.data() + done);
    }
    if (!in_place) cpu_sum_rows(sums_.data(), values, std::span{places_}.first(count), first_new, table_);
  }

  RowSpan lend(std::size_t count) override {
    make_room(count);
    return {index_.ids(), sums_.data(), count};
  }

  Rows finish() override {
    // If this step grew the buffers and nearly filled them, grow now, or a slightly fuller step would have to.
    if (grew_) make_room(index_.size() + index_.size() / 8 + kBlock);
    count_ = static_cast<std::int64_t>(index_.size());
    return {.ids = index_.ids(), .values = sums_.data(), .count = &count_, .capacity = index_.size()};
  }

 private:
  static constexpr std::size_t kBlock = 512;

  void make_room(std::size_t wanted) {
    const std::size_t rows = std::min(wanted, table_rows_);
    const std::size_t capacity = std::min(rows + rows / 2, table_rows_);
    const std::size_t row_bytes = table_.row_bytes();
    if (rows > index_.capacity()) index_.grow(capacity);
    if (rows * row_bytes <= sums_.size()) return;
    Buffer larger = meter_.count(allocate_on_cpu(capacity * row_bytes));
    std::memset(larger.data(), 0, larger.size());  // Takes the page faults now, rather than in some later step.
    std::copy_n(sums_.data(), index_.size() * row_bytes, larger.data());
    own_ = std::move(larger);
    sums_ = {own_.data(), own_.size()};
    grew_ = true;
  }

  MemoryMeter meter_;
  TableShape table_;
  std::size_t table_rows_;
  std::int64_t count_ = 0;
  bool grew_ = false;  // Since the last clear().
  RowIndex index_;
  Buffer own_;
  std::span<std::byte> sums_;  // That, or the caller's room.
  std::vector<RowIndex::Row> places_;
};

void require_row_type(TableShape table) {
  if (table.type == DType::kFloat64) throw std::invalid_argument("rows are summed as float or as fixed point");
}

// Calls `body` with a value of the type in which the table's elements are summed.
template <class Body>
auto with_element(TableShape table, Body body) {
  require_row_type(table);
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
    require_row_type(table);
    return std::make_unique<HashMerger>(table, meter_);
  }

  void count_by_owner(std::int64_t* counts, const Rows& rows, OwnerHash owners) override {
    std::fill_n(counts, owners.count, 0);
    for (const std::int64_t id : ids_of(rows)) ++counts[owner_of(id, owners)];
  }

  void group_by_owner(std::int64_t* ids, void* values, const Rows& rows, TableShape table, OwnerHash owners) override {
    next_of_owner_.resize(static_cast<std::size_t>(owners.count));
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
