// The checkpoints of a run with shards. All ranks write theirs, so all must agree on when, and training waits
// meanwhile: a worker that needs sharding has no room for a second copy. Everything but after_step() is collective.
#pragma once

#include "worker/run/run_files.h"
#include "worker/trainer/trainer.h"

namespace lockstep {

class ShardedSaves {
 public:
  // One for each group. `files` is null except on rank 0, here and below.
  ShardedSaves(Trainer& trainer, const RunFiles* files, Log& log);

  void after_step();
  void write_shards(RunFiles* files);  // Rank 0 may then write the checkpoint that names them. Throws AgreedFailure.

  // Both only log a failure.
  void save_if_due(RunFiles* files, bool best);
  void save_after_failure(RunFiles* files, bool best);

 private:
  std::optional<std::string> save(RunFiles* files, bool best);  // Returns why it failed.

  Trainer& trainer_;
  Replica& replica_;
  Log& log_;
  std::int64_t saved_step_ = 0;
  double seconds_since_save_ = 0;
  bool has_just_saved_ = false;
};

}  // namespace lockstep
