// A run's checkpoints/ folder. A checkpoint is one safetensors file, with a format version and checksums.
#pragma once

#include <optional>

#include "base/log.h"
#include "worker/state/checkpoint/safetensors.h"

namespace lockstep {

inline constexpr int kCheckpointFormat = 1;

struct Checkpoint {
  std::int64_t step = 0;
  std::filesystem::path path;
  SafetensorsFile file;
};

// Whether the folder holds any checkpoint, whole or not.
bool has_checkpoints(const std::filesystem::path& folder);

// The latest step that a checkpoint there is named after; zero if there is none.
std::int64_t latest_checkpoint_step(const std::filesystem::path& folder);

class CheckpointStore {
 public:
  CheckpointStore(std::filesystem::path folder, std::int64_t keep, Log& log);

  // The newest whole checkpoint; says which newer ones it passed over, and why. None if there is no checkpoint at all.
  // Throws InputError for a newer format, or if there are checkpoints and none is whole.
  [[nodiscard]] std::optional<Checkpoint> newest();

  // Writes durably, and only then drops all but the last `keep` and the best. `best` also makes it best.safetensors.
  // Throws std::system_error, with the earlier checkpoints untouched and no partial file left.
  void save(std::int64_t step, std::span<const TensorBytes> tensors, const Metadata& metadata, bool best);

 private:
  void set_damaged_aside();
  void drop_old(std::int64_t step);

  std::filesystem::path folder_;
  std::int64_t keep_;
  Log& log_;
  std::vector<std::filesystem::path> damaged_;  // Found by newest(), and renamed by the next save.
};

}  // namespace lockstep
