#include "worker/shards/table_shards.h"

#include <ATen/ops/from_blob.h>
#include <ATen/ops/scalar_tensor.h>

#include <cstring>
#include <limits>

#include "base/text.h"
#include "kernels/cpu/memory.h"
#include "worker/settings/values.h"

namespace lockstep {
namespace {

constexpr std::size_t kRowsAhead = 8;

// Not from LibTorch's allocator: a save must be possible even when rows have used up the memory limit.
at::Tensor outside_the_limit(at::IntArrayRef shape, at::ScalarType type) {
  const auto room = std::make_shared<Buffer>(allocate_on_cpu(c10::multiply_integers(shape) * at::elementSize(type)));
  return at::from_blob(room->data(), shape, [room](void*) {}, type);
}

}  // namespace

TableShards::TableShards(Table& table, const Settings& settings, Device& host)
    : table_(table),
      settings_(settings),
      host_(host),
      optimizer_(table.options().optimizer.value_or(settings.optimizer)),
      width_(table.options().width),
      sums_shape_{std::numeric_limits<std::int32_t>::max(), width_, settings.exact ? DType::kInt64 : DType::kFloat32},
      sums_(host.rows().make_merger(sums_shape_)) {
  add_column(Registry::kModelPrefix, at::kFloat, true);
  if (has_first_moment(settings, optimizer_)) add_column(kFirstMoment, at::kFloat, true);
  if (has_second_moment(optimizer_)) add_column(kSecondMoment, at::kFloat, optimizer_ != Optimizer::kRowwiseAdagrad);
  if (settings.ema == 0) return;
  add_column(kAverage, at::kFloat, true);
  add_column(kAveragedUntil, at::kLong, false);
}

void TableShards::add_column(std::string_view prefix, at::ScalarType type, bool is_wide) {
  columns_.push_back({prefix, type, is_wide, at::elementSize(type) * (is_wide ? width_ : 1)});
}

std::vector<std::int64_t> TableShards::shape_of(const Column& column, std::int64_t rows) const {
  return column.is_wide ? std::vector{rows, width_} : std::vector{rows};
}

std::int64_t TableShards::bytes(std::size_t new_rows) const {
  std::size_t all = index_.bytes_for(index_.size() + new_rows);
  for (const Column& column : columns_) all += (index_.size() + new_rows) * column.row_bytes;
  return static_cast<std::int64_t>(all);
}

std::string TableShards::recipe() const {
  const Table::Options& options = table_.options();
  return text("width ", width_, ", bound ", spell_number(options.bound), ", optimizer ",
              kOptimizerNames.at(static_cast<std::size_t>(optimizer_)), ", lr ",
              spell_number(options.lr.value_or(settings_.lr)));
}

UpdateTarget TableShards::target() const {
  const auto data = [this]<class T>(std::string_view prefix, T /*element*/) {
    const auto found = std::ranges::find(columns_, prefix, &Column::prefix);
    return found != columns_.end() ? found->memory.template as<T>() : nullptr;
  };
  return {data(Registry::kModelPrefix, float{}), data(kFirstMoment, float{}), data(kSecondMoment, float{}),
          data(kAverage, float{}), data(kAveragedUntil, std::int64_t{})};
}

void TableShards::reserve(std::size_t rows) {
  index_.reserve(rows);
  for (Column& column : columns_) column.memory.reserve(rows * column.row_bytes);
}

std::int64_t TableShards::add_row(std::int64_t id, const float* weights) {
  const std::int64_t number = index_.insert(id);
  auto* const own = reinterpret_cast<float*>(columns_.front().row(number));
  if (weights != nullptr) {
    std::copy_n(weights, width_, own);
  } else {
    table_.first_values().write(own, id, width_);
  }
  for (const Column& column : std::span{columns_}.subspan(1)) {
    if (column.prefix == kAverage) {
      std::memcpy(column.row(number), own, column.row_bytes);
    } else {
      std::memset(column.row(number), 0, column.row_bytes);
    }
  }
  return number;
}

void TableShards::read(std::span<const std::int64_t> ids, float* to, const std::uint32_t* positions,
                       Averaging averaging) const {
  std::vector<std::int64_t> numbers(ids.size());
  index_.find_all(ids, numbers.data());
  const UpdateTarget all = target();
  for (std::size_t at = 0; at < ids.size(); ++at) {
    if (at + kRowsAhead < ids.size() && numbers[at + kRowsAhead] != IdIndex::kAbsent)
      prefetch_row(all.weights + (numbers[at + kRowsAhead] * width_), width_);
    float* const row = to + ((positions != nullptr ? positions[at] : at) * width_);
    if (numbers[at] == IdIndex::kAbsent) {
      table_.first_values().write(row, ids[at], width_);
    } else {
      read_row(row, all, numbers[at], width_, averaging, host_.updates());
    }
  }
}

const Rows& TableShards::finish_sums(int fixed_point_exponent) {
  gradient_ = sums_->finish();
  const std::size_t count = gradient_.capacity;
  if (sums_shape_.type == DType::kInt64) {
    floats_.reserve(count * width_ * sizeof(float));
    host_.dense().from_fixed_point(floats_.as<float>(), static_cast<const std::int64_t*>(gradient_.values),
                                   count * width_, fixed_point_exponent);
    gradient_.values = floats_.as<float>();
  }
  numbers_.resize(count);
  index_.find_all({gradient_.ids, count}, numbers_.data());
  new_rows_ = std::ranges::count(numbers_, IdIndex::kAbsent);
  return gradient_;
}

void TableShards::update(const UpdateScalars& update, std::int64_t step) {
  for (std::size_t at = 0; at < numbers_.size(); ++at) {
    if (numbers_[at] == IdIndex::kAbsent) numbers_[at] = add_row(gradient_.ids[at], nullptr);
  }
  UpdateRule rule = update_rule(settings_, update, /*decays=*/true, step);
  rule.optimizer = optimizer_;
  if (const std::optional<double> own = table_.options().lr) rule.learning_rate = *own * update.schedule_share;
  host_.updates().update_rows(target(), {numbers_.data(), gradient_.values, gradient_.count, numbers_.size()}, width_,
                              rule);
}

void TableShards::export_rows(const IdFilter& wanted, std::vector<NamedTensor>& to) const {
  std::vector<std::pair<std::int64_t, std::int64_t>> rows;  // Each id, and its number.
  for (std::int64_t number = 0; const std::int64_t id : index_.ids()) {
    if (wanted(id)) rows.emplace_back(id, number);
    ++number;
  }
  std::ranges::sort(rows);
  const std::string name = table_.weight_name();
  const auto add = [&](std::string_view prefix, const std::string& rest, at::Tensor tensor) {
    return to.emplace_back(NamedTensor{text(prefix, rest), std::move(tensor)}).tensor.data_ptr();
  };
  auto* ids = static_cast<std::int64_t*>(
      add(Registry::kModelPrefix, ids_name(name), outside_the_limit({std::ssize(rows)}, at::kLong)));
  for (const auto& [id, number] : rows) *ids++ = id;
  for (const Column& column : columns_) {
    auto* const copy = static_cast<std::byte*>(
        add(column.prefix, name, outside_the_limit(shape_of(column, std::ssize(rows)), column.type)));
    for (std::size_t at = 0; at < rows.size(); ++at) {
      if (at + kRowsAhead < rows.size()) prefetch_row(column.row(rows[at + kRowsAhead].second), column.row_bytes);
      std::memcpy(copy + (at * column.row_bytes), column.row(rows[at].second), column.row_bytes);
    }
  }
  add(Registry::kModelPrefix, first_values_name(name), as_tensor(table_.first_values()));
  add(kVocabulary, name, at::scalar_tensor(table_.options().rows, at::kLong));
}

bool TableShards::can_import(const RowBlock& block) const {
  return std::ranges::all_of(columns_, [&](const Column& column) {
    const auto found = block.columns.find(column.prefix);
    return found != block.columns.end() && found->second.scalar_type() == column.type &&
           found->second.sizes() == shape_of(column, block.size());
  });
}

void TableShards::import_rows(const RowBlock& block, const IdFilter& wanted) {
  const auto* const ids = block.ids.const_data_ptr<std::int64_t>();
  std::vector<const std::byte*> theirs;
  theirs.reserve(columns_.size());
  for (const Column& column : columns_)
    theirs.push_back(static_cast<const std::byte*>(block.columns.find(column.prefix)->second.const_data_ptr()));
  for (std::int64_t row = 0, count = block.size(); row < count; ++row) {
    const std::int64_t id = ids[row];
    if (!wanted(id)) continue;
    reserve(index_.size() + 1);
    const std::int64_t number = index_.insert(id);
    for (std::size_t at = 0; const Column& column : columns_)
      std::memcpy(column.row(number), theirs[at++] + (row * column.row_bytes), column.row_bytes);
  }
}

void TableShards::set_weights(const at::Tensor& ids, const at::Tensor& rows, const IdFilter& wanted) {
  for (const auto* row = rows.const_data_ptr<float>(); const std::int64_t id : span_of_ids(ids)) {
    if (wanted(id)) {
      reserve(index_.size() + 1);
      add_row(id, row);
    }
    row += width_;
  }
}

void TableShards::drop(const IdFilter& unwanted) {
  for (std::int64_t number = rows(); number-- > 0;) {
    if (!unwanted(index_.ids()[number])) continue;
    index_.remove(number);
    for (const Column& column : columns_) std::memmove(column.row(number), column.row(rows()), column.row_bytes);
  }
  for (Column& column : columns_) column.memory.release_after(index_.size() * column.row_bytes);
}

void TableShards::add_checksums(std::span<std::uint64_t> by_shard) const {
  for (std::int64_t number = 0; const std::int64_t id : index_.ids()) {
    std::uint64_t sum = 0;
    for (const Column& column : columns_) {
      sum = scramble(sum);
      host_.dense().add_checksum(&sum, column.row(number), column.row_bytes);
    }
    by_shard[owner_of(id, static_cast<int>(by_shard.size()))] += derive_seed(sum, id);
    ++number;
  }
}

}  // namespace lockstep
