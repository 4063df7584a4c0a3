#include "worker/state/initial_weights.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/tensor.h>

#include <unordered_map>

#include "base/error.h"
#include "base/text.h"
#include "worker/files/folder.h"
#include "worker/state/asset_files.h"
#include "worker/state/checkpoint/checkpoint_format.h"
#include "worker/state/restore.h"
#include "worker/state/saved_table.h"
#include "worker/state/tensor_files.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

std::string first_few(const Names& names) {
  constexpr std::size_t kMostNamed = 8;
  const std::size_t named = std::min(names.size(), kMostNamed);
  return joined(std::span{names}.first(named)) +
         (named < names.size() ? text(" and ", names.size() - named, " more") : "");
}

// Only a run's own model and checkpoints use its assets. Another file may have been copied into the folder.
Assets assets_of_its_run(const fs::path& weights) {
  const fs::path folder = fs::absolute(weights).lexically_normal().parent_path();
  if (folder.filename() == "checkpoints") return read_assets(folder.parent_path());
  return weights.filename() == "model.safetensors" ? read_assets(folder) : Assets{};
}

at::Tensor tensor_of(std::span<const std::int64_t> values) {
  return at::tensor(at::IntArrayRef{values.data(), values.size()});
}

}  // namespace

InitialWeights::InitialWeights(const AssetSource* assets, const fs::path& path, Log& log)
    : saved_(open_weights(path)), log_(log) {
  if (assets != nullptr) ours_ = assets->assets();
  if (!ours_.rows_named_by.empty()) theirs_ = assets_of_its_run(path);
}

// Empty unless both sides name the rows. Rows before the named ones, such as CTC's blank, keep their place.
std::optional<InitialWeights::RowMatch> InitialWeights::match_rows(const std::string& name, std::int64_t rows) const {
  const auto list = ours_.rows_named_by.find(name);
  if (list == ours_.rows_named_by.end() || !theirs_.texts.contains(list->second)) return std::nullopt;
  const Names& ours = ours_.texts.at(list->second);
  const std::int64_t unnamed = rows - std::ssize(ours);
  RowMatch match{.their_rows = unnamed};
  std::unordered_map<std::string_view, std::int64_t> row_of;
  for (const std::string& theirs : theirs_.texts.at(list->second)) row_of.emplace(theirs, match.their_rows++);
  for (std::int64_t row = 0; row < rows; ++row) {
    const auto found = row < unnamed ? row_of.end() : row_of.find(ours[row - unnamed]);
    if (row >= unnamed && found == row_of.end()) continue;
    match.from.push_back(row < unnamed ? row : found->second);
    match.to.push_back(row);
  }
  if (std::ssize(match.to) == unnamed) match.refusal = text("the file has none of its ", list->second);
  return match;
}

void InitialWeights::log_match(const std::string& name, const std::optional<RowMatch>& match, std::int64_t rows) const {
  if (!ours_.rows_named_by.contains(name)) return;
  const std::int64_t named_rows = std::ssize(ours_.texts.at(ours_.rows_named_by.at(name)));
  if (!match) {
    log_.info(text(in_quotes(name), " is taken row for row, as no assets.json names its rows."));
  } else if (const std::int64_t unknown = rows - std::ssize(match->to); unknown > 0) {
    log_.info(text(in_quotes(name), ": ", named_rows - unknown, " of ", named_rows,
                   " rows were found by name, and the rest are new."));
  }
}

std::optional<std::string> InitialWeights::stream(const std::string& name, at::IntArrayRef shape, const PutRows& put) {
  const std::shared_ptr<SavedTable> table = SavedTable::in(saved_, name, SavedTable::Values::kUnaveraged);
  if (!table) return "not in the file";
  const std::optional<RowMatch> match = match_rows(name, shape[0]);
  const bool takes_any_id = shape[0] == 0;
  if (table->width() != shape[1] || (!takes_any_id && table->vocabulary() != (match ? match->their_rows : shape[0]))) {
    return text("F32 ", at::IntArrayRef{table->vocabulary(), table->width()}, " in the file, ", shape, " here");
  }
  if (match && match->refusal) return match->refusal;
  log_match(name, match, shape[0]);
  if (!put) return std::nullopt;
  if (takes_any_id) table->for_each_block([&](const at::Tensor& ids) { put(ids, table->rows(ids)); });
  const std::int64_t block = table->rows_in_a_block();
  for (std::int64_t first = 0, rows = match ? std::ssize(match->to) : shape[0]; first < rows; first += block) {
    const std::int64_t count = std::min(block, rows - first);
    const at::Tensor to =
        match ? tensor_of(std::span{match->to}.subspan(first, count)) : at::arange(first, first + count, at::kLong);
    put(to, table->rows(match ? tensor_of(std::span{match->from}.subspan(first, count)) : to));
    table->release_pages();
  }
  return std::nullopt;
}

std::optional<FirstValues> InitialWeights::first_values_of(const std::string& table) const {
  const std::shared_ptr<SavedTable> saved = SavedTable::in(saved_, table);
  return saved ? saved->first_values() : std::nullopt;
}

// Returns why the tensor starts afresh, if it does.
std::optional<std::string> InitialWeights::fill(const std::string& name, const at::Tensor& tensor) {
  const at::Tensor into = tensor.variable_data();
  const auto put = [&](const at::Tensor& ids, const at::Tensor& rows) {
    into.index_copy_(0, ids.to(into.device()), rows.to(into.device(), into.dtype()));
  };
  const std::string stored_name = saved_.file.find(name) != nullptr ? name : text(Registry::kModelPrefix, name);
  const std::optional<RowMatch> match = tensor.dim() > 0 ? match_rows(name, tensor.size(0)) : std::nullopt;
  std::vector<std::int64_t> shape = tensor.sizes().vec();
  if (match) shape.front() = match->their_rows;
  const at::Tensor stored = stored_tensor(saved_, stored_name, shape);
  if (!stored.defined()) {
    if (const TensorBytes* const found = saved_.file.find(stored_name))
      return text(found->dtype, " ", at::IntArrayRef{found->shape}, " in the file, ", tensor.sizes(), " here");
    return tensor.dim() == 2 && tensor.numel() > 0 ? stream(name, tensor.sizes(), put) : "not in the file";
  }
  if (match && match->refusal) return match->refusal;
  if (match) {
    put(tensor_of(match->to), stored.index_select(0, tensor_of(match->from)));
  } else {
    into.copy_(stored);
  }
  log_match(name, match, tensor.dim() > 0 ? tensor.size(0) : 0);
  return std::nullopt;
}

void InitialWeights::load(std::span<const NamedTensor> state_dict, std::span<Table* const> sharded_tables) {
  Names fresh;
  std::size_t all = 0;
  const auto note = [&](const std::string& name, const std::optional<std::string>& why) {
    ++all;
    if (why) fresh.push_back(text(in_quotes(name), " (", *why, ")"));
  };
  for (const auto& [name, tensor] : state_dict) note(name, fill(name, tensor));
  for (const Table* table : sharded_tables) {
    note(table->weight_name(), stream(table->weight_name(), {table->options().rows, table->options().width}, nullptr));
  }
  if (fresh.size() == all) {
    throw InputError{text("--init ", named(saved_.path), " has none of this model's tensors: ", first_few(fresh),
                          ". Give weights of the same --model.")};
  }
  log_.info(text("Took ", all - fresh.size(), " of ", counted(static_cast<std::int64_t>(all), "tensor"), " from ",
                 named(saved_.path), "."));
  if (!fresh.empty()) log_.warn("these start afresh: " + first_few(fresh));
}

}  // namespace lockstep
