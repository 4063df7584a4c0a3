// The rows of one table that this worker owns, with their optimizer state, in host memory. A row takes memory from its
// first update. All its shards share one index, so a step's rows are read and updated in one pass.
#pragma once

#include "worker/shards/id_index.h"
#include "worker/state/optimizer_state.h"
#include "worker/state/registry.h"
#include "worker/state/saved_table.h"

namespace lockstep {

class TableShards {
 public:
  using IdFilter = std::function<bool(std::int64_t id)>;

  TableShards(Table& table, const Settings& settings, Device& host);

  [[nodiscard]] Table& table() const { return table_; }
  [[nodiscard]] TableShape sums_shape() const { return sums_shape_; }
  [[nodiscard]] std::int64_t rows() const { return static_cast<std::int64_t>(index_.size()); }
  [[nodiscard]] std::int64_t bytes(std::size_t new_rows = 0) const;
  [[nodiscard]] std::string recipe() const;  // What must not change when a run is continued.

  // Writes each id's row to the row of `to` that `positions` names, or to the next one if that is null.
  void read(std::span<const std::int64_t> ids, float* to, const std::uint32_t* positions, Averaging averaging) const;

  // A step's gradient is summed here, so that it outlives the group.
  [[nodiscard]] RowMerger& sums() { return *sums_; }
  const Rows& finish_sums(int fixed_point_exponent);  // Returns them as floats.
  [[nodiscard]] std::size_t new_rows() const { return new_rows_; }
  void make_room() { reserve(index_.size() + new_rows_); }  // After this, update() cannot fail.
  void update(const UpdateScalars& update, std::int64_t step);

  void export_rows(const IdFilter& wanted, std::vector<NamedTensor>& to) const;  // As find_rows() reads them.
  [[nodiscard]] bool can_import(const RowBlock& block) const;
  void import_rows(const RowBlock& block, const IdFilter& wanted);
  void set_weights(const at::Tensor& ids, const at::Tensor& rows, const IdFilter& wanted);  // With new state.
  void drop(const IdFilter& unwanted);

  void add_checksums(std::span<std::uint64_t> by_shard) const;  // They do not depend on the rows' order.

 private:
  struct Column {
    std::string_view prefix;
    at::ScalarType type;
    bool is_wide;  // Whether a row has `width` elements rather than one.
    std::size_t row_bytes;
    GrowingArray memory;

    [[nodiscard]] std::byte* row(std::int64_t number) const { return memory.as<std::byte>() + (number * row_bytes); }
  };

  void add_column(std::string_view prefix, at::ScalarType type, bool is_wide);
  [[nodiscard]] std::vector<std::int64_t> shape_of(const Column& column, std::int64_t rows) const;
  [[nodiscard]] UpdateTarget target() const;
  void reserve(std::size_t rows);
  std::int64_t add_row(std::int64_t id, const float* weights);  // Null gives it its first values.

  Table& table_;
  const Settings& settings_;
  Device& host_;
  Optimizer optimizer_;
  std::int64_t width_;
  IdIndex index_;
  std::vector<Column> columns_;  // The weights come first.

  TableShape sums_shape_;
  std::unique_ptr<RowMerger> sums_;
  GrowingArray floats_;
  Rows gradient_;
  std::vector<std::int64_t> numbers_;  // Of the gradient's rows.
  std::size_t new_rows_ = 0;
};

}  // namespace lockstep
