// A run's checkpoints/ folder. A checkpoint is a safetensors file, with a format version and checksums, and any files
// that it names.
#pragma once

#include <optional>

#include "base/log.h"
#include "worker/state/checkpoint/safetensors.h"

namespace lockstep {

inline constexpr int kCheckpointFormat = 3;  // A checkpoint is written in the oldest format that can hold it.
inline constexpr const char* kFrozenKey = "lockstep.frozen";
inline constexpr const char* kShardsKey = "lockstep.shards";

// The tensors that a run does not train, which its checkpoints share. Each names it by its `id`, under kFrozenKey.
struct FrozenFile {
  std::string id;
  std::filesystem::path path;
  Metadata metadata;
};

struct Checkpoint {
  std::int64_t step = 0;
  std::filesystem::path path;
  SafetensorsFile file;
  std::vector<Checkpoint> shards;  // The files of a sharded run, in the shards' order. `file` is then their manifest.
};

// Reads every shard's file against its checksums. Throws InputError.
using ShardVerifier = std::function<void(const Checkpoint&)>;
void verify_all_shards(const Checkpoint& checkpoint);

// Whether the folder holds any checkpoint, whole or not.
bool has_checkpoints(const std::filesystem::path& folder);

// The latest step that a checkpoint there is named after; zero if there is none.
std::int64_t latest_checkpoint_step(const std::filesystem::path& folder);

class CheckpointStore {
 public:
  CheckpointStore(std::filesystem::path folder, std::int64_t keep, Log& log);

  // The newest whole checkpoint; says which newer ones it passed over, and why. None if there is no checkpoint at all.
  // Throws InputError for a newer format, or if there are checkpoints and none is whole.
  [[nodiscard]] std::optional<Checkpoint> newest(const ShardVerifier& verify_shards = verify_all_shards);

  // Writes durably, and only then drops all but the last `keep` and the best. `best` also makes it best.safetensors.
  // Throws std::system_error, with the earlier checkpoints untouched and no partial file left.
  void save(std::int64_t step, std::span<const TensorBytes> tensors, const Metadata& metadata, bool best);

  // Up to that step: those of dropped checkpoints, and of saves that were cut short. Only warns if it cannot.
  void drop_unused_shards(std::int64_t step);

  // The whole one that a checkpoint here uses. Any other may be left from another model.
  [[nodiscard]] std::optional<FrozenFile> frozen_file_in_use() const;
  FrozenFile save_frozen(std::span<const TensorBytes> tensors, const Metadata& metadata);  // Throws as save() does.

 private:
  void set_damaged_aside();
  void drop_old(std::int64_t step);

  std::filesystem::path folder_;
  std::int64_t keep_;
  Log& log_;
  std::vector<std::filesystem::path> damaged_;  // Found by newest(), and renamed by the next save.
};

}  // namespace lockstep
