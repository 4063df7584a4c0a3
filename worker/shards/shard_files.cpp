#include "worker/shards/shard_files.h"

#include <ATen/ops/scalar_tensor.h>

#include "base/text.h"
#include "worker/agreement/together.h"
#include "worker/settings/values.h"
#include "worker/state/checkpoint/checkpoint_format.h"
#include "worker/state/initial_weights.h"
#include "worker/state/restore.h"
#include "worker/state/saved_weights.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

fs::path checkpoints_of(const Settings& settings) { return fs::path{settings.out} / "checkpoints"; }

// Each rank checks its part. Returns the faults that any has found.
std::vector<std::string> verify_own_part(const fs::path& folder, const Communicator& communicator, HostValues& host) {
  std::string fault;
  try {
    const std::vector<Checkpoint> shards = open_shard_files(folder);
    for (auto at = static_cast<std::size_t>(communicator.rank()); at < shards.size(); at += communicator.size())
      verify_tensors(shards[at]);
  } catch (const InputError& error) {
    fault = error.what();
  }
  std::vector<std::string> faults;
  for (const RankGroup& group : group_by_value(host.all_gather(fault))) {
    if (!group.value.empty()) faults.push_back(group.value);
  }
  return faults;
}

void load_dense(ShardedState& state, const Checkpoint& checkpoint) {
  std::map<std::string, std::vector<const DenseShards::Piece*>> by_parameter;
  for (int shard = 0; shard < state.count(); ++shard) {
    if (!state.holds(shard)) continue;
    for (const DenseShards::Piece& piece : state.dense()->pieces(shard))
      by_parameter[piece.parameter.name].push_back(&piece);
  }
  for (const auto& [name, pieces] : by_parameter) {
    const at::Tensor& parameter = pieces.front()->parameter.tensor;
    for (const auto& [prefix, first_state] : pieces.front()->state) {
      at::Tensor whole = stored_tensor(checkpoint, text(prefix, name), parameter.sizes());
      if (!whole.defined()) throw lacks_tensor(checkpoint, text(prefix, name), parameter.sizes());
      if (whole.strides() != parameter.strides())
        whole = whole.new_empty_strided(parameter.sizes(), parameter.strides()).copy_(whole);
      for (const DenseShards::Piece* piece : pieces) piece->state.at(prefix).copy_(piece->in(whole));
    }
    state.dense()->follow_write(parameter);  // A rescue may have saved an owner's masters from before a callback.
    checkpoint.file.release_pages();
  }
}

void load_table(ShardedState& state, TableShards& table, const Checkpoint& checkpoint) {
  const Table::Options& options = table.table().options();
  const std::string name = table.table().weight_name();
  const std::shared_ptr<SavedTable> saved = SavedTable::in(checkpoint, name);
  if (!saved || saved->vocabulary() != options.rows || !table.can_import(saved->parts().front()))
    throw lacks_tensor(checkpoint, text(Registry::kModelPrefix, name), {options.rows, options.width});
  table.table().adopt(saved->first_values());
  const auto parts = static_cast<int>(saved->parts().size());
  for (int part = 0; part < parts; ++part) {
    // Shards are ranges of the ids' hashes, so a part overlaps only these of ours.
    bool is_needed = false;
    for (int shard = part * state.count() / parts; shard <= (((part + 1) * state.count()) - 1) / parts; ++shard)
      is_needed |= state.holds(shard);
    if (!is_needed) continue;
    const RowBlock& whole = saved->parts()[part];
    for (std::int64_t first = 0; first < whole.size(); first += saved->rows_in_a_block()) {
      table.import_rows(whole.slice(first, saved->rows_in_a_block()), state.held_ids());
      saved->release_pages();
      state.require_room(0);
    }
  }
}

void load_initial_rows(ShardedState& state, TableShards& table, std::optional<InitialWeights>& file) {
  const Table::Options& options = table.table().options();
  const auto put = [&](const at::Tensor& ids, const at::Tensor& rows) {
    table.set_weights(ids, rows, state.held_ids());
    state.require_room(0);
  };
  const std::string name = table.table().weight_name();
  if (file && !file->stream(name, {options.rows, options.width}, put)) {
    table.table().adopt(file->first_values_of(name));
  } else if (options.start) {
    options.start->for_each_block([&](const at::Tensor& ids) { put(ids, options.start->find(ids).rows); });
    table.table().adopt(options.start->first_values());
  }
}

}  // namespace

fs::path shard_folder(const Settings& settings, const ShardVersion& version, int count) {
  return checkpoints_of(settings) / shard_folder_name(version.step, version.stamp, count);
}

void write_shard(const ShardedState& state, int shard, bool with_weights) {
  std::vector<NamedTensor> tensors = state.export_shard(shard, with_weights);
  Metadata metadata;
  if (state.settings().ema > 0) {  // With these, the files alone give the rows' averages.
    metadata[kEmaKey] = spell_number(state.settings().ema);
    tensors.push_back({"run/updates", at::scalar_tensor(state.last_update().scalars.number, at::kLong)});
  }
  write_shard_file(shard_folder(state), shard, state.version().step, TensorsAsBytes{tensors}.bytes(),
                   std::move(metadata));
}

void write_shards(const ShardedState& state, const ShardGroup& group, HostValues& host, int rank, bool with_weights) {
  together(host, [&] {
    if (rank == 0) make_folder(shard_folder(state));
  });
  together(host, [&] {
    for (int shard = 0; shard < state.count(); ++shard) {
      if (group.is_primary(shard)) write_shard(state, shard, with_weights);
    }
  });
}

void verify_shards_together(const Settings& settings, const Communicator& communicator, HostValues& host,
                            const std::function<void(const ShardVerifier&)>& choose) {
  std::optional<Problem> problem;
  if (communicator.rank() == 0) {
    try {
      choose([&](const Checkpoint& candidate) {
        const std::string name = host.broadcast(candidate.shards.front().path.parent_path().filename(), /*root=*/0);
        const std::vector<std::string> faults = verify_own_part(checkpoints_of(settings) / name, communicator, host);
        if (!faults.empty()) throw InputError{joined(faults, "; ")};
      });
    } catch (const GroupError&) {
      throw;
    } catch (const std::exception& error) {
      problem = problem_of(error);
    }
  }
  for (std::string name; !(name = host.broadcast("", /*root=*/0)).empty();)
    verify_own_part(checkpoints_of(settings) / name, communicator, host);
  agree_on(host, problem);
}

void load_shards(ShardedState& state, const Checkpoint& checkpoint) {
  if (state.dense() != nullptr) load_dense(state, checkpoint);
  for (TableShards& table : state.tables()) load_table(state, table, checkpoint);
}

std::function<void()> open_initial_rows(ShardedState& state, const AssetSource* assets) {
  struct Opened {
    SilentLog log;  // Rank 0 says what the file has.
    std::optional<InitialWeights> file;
  };
  const auto opened = std::make_shared<Opened>();
  if (!state.settings().init.empty() && !state.tables().empty())
    opened->file.emplace(assets, state.settings().init, opened->log);
  return [&state, opened] {
    for (TableShards& table : state.tables()) load_initial_rows(state, table, opened->file);
  };
}

}  // namespace lockstep
