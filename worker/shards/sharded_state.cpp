#include "worker/shards/sharded_state.h"

#include <bit>

#include "base/error.h"
#include "base/text.h"
#include "worker/agreement/string_lists.h"
#include "worker/state/replica_check.h"
#include "worker/state/restore.h"
#include "worker/state/tensor_files.h"

namespace lockstep {

std::string ShardUpdate::encode() const {
  std::vector<std::string> words;
  for (const double each : {scalars.gradient_scale, scalars.learning_rate, scalars.schedule_share})
    words.push_back(std::to_string(std::bit_cast<std::int64_t>(each)));
  words.push_back(std::to_string(scalars.number));
  for (const std::int64_t step : steps) words.push_back(std::to_string(step));
  return pack_strings(words);
}

ShardUpdate ShardUpdate::decode(const std::string& encoded) {
  std::vector<std::int64_t> words;
  for (const std::string& word : unpack_strings(encoded)) words.push_back(std::stoll(word));
  const auto real = [&](std::size_t at) { return std::bit_cast<double>(words.at(at)); };
  const UpdateScalars scalars{real(0), real(1), real(2), words.at(3)};
  return {scalars, {words.begin() + 4, words.end()}};
}

ShardedState::ShardedState(const Settings& settings, Compute& compute, Trained trained)
    : settings_(settings), compute_(compute), trained_(trained) {
  for (Table* table : trained.tables) tables_.emplace_back(*table, settings, *host_);
  if (trained.dense != nullptr) dense_.emplace(settings, compute.kernels());
}

ShardedState::~ShardedState() { compute_.charge(-charged_); }

std::span<const Parameter> ShardedState::dense_parameters() const {
  return dense_ ? std::span{*trained_.dense} : std::span<const Parameter>{};
}

std::vector<std::string> ShardedState::trained_names() const {
  std::vector<std::string> names;
  for (const Parameter& each : dense_parameters()) names.push_back(each.name);
  for (const Table* table : trained_.tables) names.push_back(table->weight_name());
  return names;
}

void ShardedState::register_in(Registry& registry) {
  updates_in_order_.clear();
  for (const std::string& name : trained_names()) {
    registry.add(text(Registry::kUpdatesPrefix, name), *updates_in_order_.emplace_back(&updates_[name]));
  }
  if (dense_ && count() > 0) dense_->cut(*trained_.dense, *trained_.thawed, held_);
}

std::vector<std::string> ShardedState::never_updated() const {
  std::vector<std::string> names = trained_names();
  std::erase_if(names, [this](const std::string& name) { return updates_.at(name) > 0; });
  for (const Parameter& each : dense_parameters()) {
    if (!each.tensor.requires_grad()) std::erase(names, each.name);
  }
  return names;
}

TableShards::IdFilter ShardedState::held_ids() const {
  return [this](std::int64_t id) { return holds(owner_of(id, count())); };
}

std::int64_t ShardedState::rows() const {
  std::int64_t all = 0;
  for (const TableShards& table : tables_) all += table.rows();
  return all;
}

std::int64_t ShardedState::bytes() const {
  std::int64_t all = dense_ ? dense_->bytes() : 0;
  for (const TableShards& table : tables_) all += table.bytes();
  return all;
}

void ShardedState::reset(int count, ShardVersion version, ShardUpdate last_update) {
  drop([](int /*shard*/) { return true; });
  forget_pending();
  held_.assign(count, false);
  version_ = std::move(version);
  last_update_ = std::move(last_update);
  if (!dense_) return;
  dense_->clear();
  if (count > 0) dense_->cut(*trained_.dense, *trained_.thawed, held_);
}

void ShardedState::hold(int shard) {
  held_[shard] = true;
  if (dense_) dense_->hold(shard);
}

void ShardedState::mark_loaded(ShardVersion version, std::int64_t updates) {
  version_ = std::move(version);
  last_update_ = {.scalars = {.number = updates}};
}

void ShardedState::drop(const std::function<bool(int)>& unwanted) {
  bool dropped = false;
  for (int shard = 0; shard < count(); ++shard) {
    if (!holds(shard) || !unwanted(shard)) continue;
    held_[shard] = false;
    dropped = true;
    if (dense_) dense_->drop(shard);
  }
  if (!dropped) return;
  for (TableShards& table : tables_) table.drop(std::not_fn(held_ids()));
  charge();
}

void ShardedState::charge() {
  if (!compute_.device().is_cpu()) return;
  std::int64_t held = host_->meter().bytes();
  for (const TableShards& table : tables_) held += table.bytes();
  compute_.charge(held - std::exchange(charged_, held));
}

void ShardedState::require_room(std::int64_t more_bytes) {
  charge();
  const auto limit = static_cast<std::int64_t>(settings_.memory_limit);
  if (limit == 0 || !compute_.device().is_cpu() || compute_.memory().now + more_bytes <= limit) return;
  throw InputError{text("its shards have outgrown --memory-limit ", byte_size(limit), ".", advice())};
}

std::string ShardedState::advice() const {
  return text(" A worker's shards hold ", counted(rows(), "row"), " in ", byte_size(bytes()),
              ". For more room, add workers",
              settings_.copies > 1 ? " or give --copies 1." : " or use narrower tables.");
}

void ShardedState::forget_pending() {
  pending_.reset();
  if (dense_) dense_->free_gradients();
}

ShardUpdate ShardedState::count_update(const UpdateScalars& scalars, const std::vector<bool>& touched) {
  ShardUpdate update{scalars};
  for (std::size_t at = 0; at < touched.size(); ++at)
    update.steps.push_back(touched[at] ? ++*updates_in_order_[at] : 0);
  return update;
}

void ShardedState::commit(ShardUpdate update) {
  if (!update.steps.empty()) {
    if (dense_) dense_->update(update.scalars, update.steps);
    for (std::size_t at = dense_parameters().size(); TableShards& table : tables_) {
      if (const std::int64_t step = update.steps.at(at++); step > 0) table.update(update.scalars, step);
    }
    charge();
  }
  version_ = std::exchange(pending_, std::nullopt).value_or(ShardVersion{});
  last_update_ = std::move(update);
}

std::vector<NamedTensor> ShardedState::export_shard(int shard, bool with_weights) const {
  std::vector<NamedTensor> tensors;
  if (dense_) dense_->export_shard(shard, with_weights, tensors);
  for (const TableShards& table : tables_)
    table.export_rows([&](std::int64_t id) { return owner_of(id, count()) == shard; }, tensors);
  return tensors;
}

void ShardedState::import_shard(int shard, const FindTensor& find) {
  hold(shard);
  std::vector<NamedTensor> pieces;
  if (dense_) dense_->export_shard(shard, /*with_weights=*/false, pieces);
  for (const auto& [name, into] : pieces) into.copy_(view_of(find(name), into.sizes()));
  for (TableShards& table : tables_) {
    const std::optional<RowBlock> block = find_rows(find, Registry::kModelPrefix, table.table().weight_name());
    TORCH_INTERNAL_ASSERT(block && table.can_import(*block), "a shard arrived without the rows of a table");
    table.import_rows(*block, held_ids());
    table.table().adopt(
        first_values_in(view_of(find(text(Registry::kModelPrefix, first_values_name(table.table().weight_name()))))));
  }
  charge();
}

std::vector<std::uint64_t> ShardedState::checksums() const {
  std::vector<std::uint64_t> sums(count());
  for (int shard = 0; dense_ && shard < count(); ++shard) {
    if (!holds(shard)) continue;
    std::vector<NamedTensor> pieces;
    dense_->export_shard(shard, /*with_weights=*/false, pieces);
    for (const std::uint64_t sum : lockstep::checksums(pieces, compute_.kernels()))
      sums[shard] = derive_seed(sums[shard], sum);
  }
  for (const TableShards& table : tables_) table.add_checksums(sums);
  return sums;
}

}  // namespace lockstep
