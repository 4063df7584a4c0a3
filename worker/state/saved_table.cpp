#include "worker/state/saved_table.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>

#include <algorithm>
#include <cstring>
#include <queue>

#include "base/error.h"
#include "base/text.h"
#include "worker/state/optimizer_state.h"
#include "worker/state/saved_weights.h"

namespace lockstep {
namespace {

constexpr std::string_view kWeights = Registry::kModelPrefix;

std::string sibling(const std::string& weight_name, std::string_view suffix) {
  return text(weight_name.substr(0, weight_name.rfind('.') + 1), suffix);
}

template <class T>
T* column_or_null(const RowBlock& block, std::string_view name) {
  const auto found = block.columns.find(name);
  return found != block.columns.end() ? found->second.data_ptr<T>() : nullptr;
}

void require_fit(bool fits) {
  if (!fits)
    throw InputError{
        "a saved table needs a matrix of weights, an ascending 64-bit id for each row, and its first_values"};
}

void require_fit(const RowBlock& block) {
  require_fit(block.columns.find(kWeights)->second.dim() == 2 && block.columns.find(kWeights)->second.size(1) > 0);
  for (const auto& [name, column] : block.columns) require_fit(column.dim() > 0 && column.size(0) == block.size());
  require_fit(!block.ids.defined() ||
              (block.ids.scalar_type() == at::kLong && block.ids.sizes() == at::IntArrayRef{block.size()}));
}

bool is_ascending(const at::Tensor& ids) {
  const std::span<const std::int64_t> all = span_of_ids(ids);
  return std::ranges::adjacent_find(all, std::greater_equal<>{}) == all.end();
}

Bytes bytes_of(const at::Tensor& tensor) {
  return {static_cast<const std::byte*>(tensor.const_data_ptr()), tensor.nbytes()};
}

}  // namespace

std::string ids_name(const std::string& weight_name) { return sibling(weight_name, "ids"); }
std::string first_values_name(const std::string& weight_name) { return sibling(weight_name, "first_values"); }

at::Tensor as_tensor(const FirstValues& first_values) {
  return at::tensor({static_cast<double>(first_values.seed), static_cast<double>(first_values.bound)}, at::kDouble);
}

UpdateTarget RowBlock::target() const {
  return {column_or_null<float>(*this, kWeights), column_or_null<float>(*this, kFirstMoment),
          column_or_null<float>(*this, kSecondMoment), column_or_null<float>(*this, kAverage),
          column_or_null<std::int64_t>(*this, kAveragedUntil)};
}

RowBlock RowBlock::slice(std::int64_t first, std::int64_t most) const {
  const std::int64_t end = std::min(first + most, size());
  RowBlock part{ids.defined() ? ids.slice(0, first, end) : at::arange(first, end, at::kLong)};
  for (const auto& [name, column] : columns) part.columns.emplace(name, column.slice(0, first, end));
  return part;
}

std::optional<RowBlock> find_rows(const FindTensor& find, std::string_view prefix, const std::string& weight_name) {
  const at::Tensor weights = view_of(find(text(prefix, weight_name)));
  if (!weights.defined() || weights.dim() != 2) return std::nullopt;
  RowBlock block{view_of(find(text(prefix, ids_name(weight_name))))};
  block.columns.emplace(kWeights, weights.to(at::kFloat));
  for (const std::string_view column : {kFirstMoment, kSecondMoment, kAverage, kAveragedUntil}) {
    if (at::Tensor found = view_of(find(text(column, weight_name))); found.defined())
      block.columns.emplace(column, found);
  }
  require_fit(block);
  return block;
}

void read_row(float* to, const UpdateTarget& table, std::int64_t row, std::int64_t width, Averaging averaging,
              UpdateKernels& on_host) {
  const std::int64_t first = row * width;
  if (averaging.decay > 0 && table.average != nullptr && table.averaged_until != nullptr) {
    on_host.read_row_averages(to,
                              {.weights = table.weights + first,
                               .average = table.average + first,
                               .averaged_until = table.averaged_until + row},
                              {1, width}, averaging);
  } else {
    std::memcpy(to, table.weights + first, width * sizeof(float));
  }
}

std::shared_ptr<SavedTable> SavedTable::in(const Checkpoint& saved, const std::string& weight_name, Values values) {
  const bool is_sharded =
      !saved.shards.empty() && saved.shards.front().file.find(text(kWeights, weight_name)) != nullptr;
  const std::span<const Checkpoint> files = is_sharded ? std::span{saved.shards} : std::span{&saved, 1};
  const SafetensorsFile& head = files.front().file;
  const std::string_view prefix = head.find(weight_name) != nullptr ? "" : kWeights;
  std::shared_ptr<SavedTable> table{new SavedTable};
  for (const Checkpoint& each : files) {
    std::optional<RowBlock> part =
        find_rows([&](const std::string& name) { return each.file.find(name); }, prefix, weight_name);
    if (!part) return nullptr;
    table->parts_.push_back(std::move(*part));
  }
  const RowBlock& first = table->parts_.front();
  table->saved_ = &saved;
  table->width_ = first.columns.find(kWeights)->second.size(1);
  table->vocabulary_ = first.ids.defined() ? 0 : first.size();
  if (first.ids.defined())
    table->first_values_ = first_values_in(view_of(head.find(text(prefix, first_values_name(weight_name)))));
  require_fit(is_sharded || !first.ids.defined() || is_ascending(first.ids));  // Shards' files have checksums.
  if (const at::Tensor rows = view_of(head.find(text(kVocabulary, weight_name)), {}); rows.defined())
    table->vocabulary_ = rows.item<std::int64_t>();
  const at::Tensor updates = view_of(head.find("run/updates"), {});
  if (values == Values::kAsEvaluated && updates.defined() && head.metadata().contains(kEmaKey))
    table->averaging_ = {std::stod(head.metadata().at(kEmaKey)), updates.item<std::int64_t>()};
  return table;
}

std::shared_ptr<SavedTable> SavedTable::in(const std::shared_ptr<const Checkpoint>& saved,
                                           const std::string& weight_name, Values values) {
  std::shared_ptr<SavedTable> table = in(*saved, weight_name, values);
  if (table) table->owner_ = saved;
  return table;
}

SavedTable::SavedTable(const at::Tensor& ids, const at::Tensor& weights, const at::Tensor& first_values) {
  RowBlock& part = parts_.emplace_back(RowBlock{ids.cpu().clone(at::MemoryFormat::Contiguous)});
  part.columns.emplace(kWeights, weights.detach().to(at::kCPU, at::kFloat).clone(at::MemoryFormat::Contiguous));
  require_fit(part);
  require_fit(is_ascending(part.ids));
  width_ = weights.size(1);
  first_values_ = first_values_in(first_values);
}

FirstValues first_values_in(const at::Tensor& stored) {
  require_fit(stored.defined() && stored.scalar_type() == at::kDouble && stored.sizes() == at::IntArrayRef{2});
  const auto seed = stored[0].item<double>();
  require_fit(seed >= 0 && seed < 0x1p53);
  return {static_cast<std::uint64_t>(seed), stored[1].item<float>()};
}

void SavedTable::release_pages() const {
  if (saved_ == nullptr) return;
  saved_->file.release_pages();
  for (const Checkpoint& shard : saved_->shards) shard.file.release_pages();
}

std::int64_t SavedTable::size() const {
  std::int64_t rows = 0;
  for (const RowBlock& part : parts_) rows += part.size();
  return rows;
}

void SavedTable::for_each_block(const Visit& visit) const {
  struct Cursor {
    std::int64_t id;
    std::int64_t row;
    const RowBlock* part;
    bool operator<(const Cursor& other) const { return id > other.id; }
  };
  std::priority_queue<Cursor> next;
  const auto queue = [&](const RowBlock& part, std::int64_t row) {
    if (row < part.size())
      next.push({part.ids.defined() ? part.ids.const_data_ptr<std::int64_t>()[row] : row, row, &part});
  };
  for (const RowBlock& part : parts_) queue(part, 0);
  for (std::int64_t left = size(); left > 0; left -= rows_in_a_block()) {
    const at::Tensor ids = at::empty({std::min(left, rows_in_a_block())}, at::kLong);
    for (std::int64_t& id : std::span{ids.data_ptr<std::int64_t>(), static_cast<std::size_t>(ids.numel())}) {
      const Cursor least = next.top();
      next.pop();
      id = least.id;
      queue(*least.part, least.row + 1);
    }
    visit(ids);
    release_pages();
  }
}

at::Tensor SavedTable::rows(const at::Tensor& flat_ids) const {
  struct Searched {
    UpdateTarget target;
    std::span<const std::int64_t> ids;
  };
  std::vector<Searched> parts;
  parts.reserve(parts_.size());
  for (const RowBlock& part : parts_)
    parts.push_back({part.target(), part.ids.defined() ? span_of_ids(part.ids) : std::span<const std::int64_t>{}});
  const bool counts_from_zero = !parts_.front().ids.defined();

  at::Tensor found = at::empty({flat_ids.numel(), width_}, at::kFloat);
  for (auto* to = found.data_ptr<float>(); const std::int64_t id : span_of_ids(flat_ids)) {
    if ((vocabulary_ > 0 || counts_from_zero) && (id < 0 || id >= vocabulary_))
      throw InputError{text("a saved table has ", counted(vocabulary_, "row"), ", and so no id ", id)};
    const Searched& part = parts[owner_of(id, static_cast<int>(parts.size()))];
    const auto place = std::ranges::lower_bound(part.ids, id);
    if (counts_from_zero || (place != part.ids.end() && *place == id)) {
      read_row(to, part.target, counts_from_zero ? id : place - part.ids.begin(), width_, averaging_, host_->updates());
    } else {
      first_values_.write(to, id, width_);
    }
    to += width_;
  }
  return found;
}

bool SavedTable::read_whole(std::string_view column, const at::Tensor& into) const {
  const auto sample = parts_.front().columns.find(column);
  if (sample == parts_.front().columns.end() || into.dim() == 0 || into.size(0) != vocabulary_ ||
      into.sizes().slice(1) != sample->second.sizes().slice(1) || !parts_.front().ids.defined()) {
    return false;
  }
  if (column == kWeights || column == kAverage) {
    first_values_.fill(into);
  } else {
    into.zero_();
  }
  for (const RowBlock& part : parts_) {
    into.index_copy_(0, part.ids.to(into.device()), part.columns.find(column)->second.to(into.device()));
    release_pages();
  }
  return true;
}

std::vector<TensorBytes> SavedTable::streamed_as(const std::string& weight_name) const {
  if (vocabulary_ > 0) {
    const auto every_row = [this](const ByteSink& sink) {
      for (std::int64_t first = 0; first < vocabulary_; first += rows_in_a_block()) {
        sink(bytes_of(rows(at::arange(first, std::min(first + rows_in_a_block(), vocabulary_), at::kLong))));
        release_pages();
      }
    };
    return {{.name = weight_name, .dtype = "F32", .shape = {vocabulary_, width_}, .stream = every_row}};
  }
  const auto their_ids = [this](const ByteSink& sink) {
    for_each_block([&](const at::Tensor& ids) { sink(bytes_of(ids)); });
  };
  const auto their_rows = [this](const ByteSink& sink) {
    for_each_block([&](const at::Tensor& ids) { sink(bytes_of(rows(ids))); });
  };
  const auto the_rest = [this](const ByteSink& sink) { sink(bytes_of(as_tensor(first_values_))); };
  return {{.name = ids_name(weight_name), .dtype = "I64", .shape = {size()}, .stream = their_ids},
          {.name = weight_name, .dtype = "F32", .shape = {size(), width_}, .stream = their_rows},
          {.name = first_values_name(weight_name), .dtype = "F64", .shape = {2}, .stream = the_rest}};
}

}  // namespace lockstep
