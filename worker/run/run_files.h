// All that a run reads from and writes to --out, but for shards. Only rank 0 has one.
#pragma once

#include "worker/report/run_folder.h"
#include "worker/state/checkpointer.h"
#include "worker/state/run_notes.h"
#include "worker/trainer/replica.h"

namespace lockstep {

class RunFiles {
 public:
  RunFiles(RunFolder& folder, const Settings& to_store, const ModelInfo& model, Replica& replica, Log& log);

  // These throw InputError. Call one of the last two before any other method.
  [[nodiscard]] std::optional<Checkpoint> newest_checkpoint(const ShardVerifier& verify) {
    return store_.newest(verify);
  }
  RunNotes start_from(const std::optional<Checkpoint>& newest, std::int64_t last_step, bool fresh);  // Or from --init.
  void take_over(const RunNotes& notes);  // From another worker, in mid-run.

  // Appends the current step's metrics if they are missing, as when the group broke just as the step ended.
  void catch_up(const RunNotes& notes);
  void append(const StepRecord& record);

  [[nodiscard]] RunFolder& folder() { return folder_; }
  [[nodiscard]] bool has_model() const;
  [[nodiscard]] bool is_whole() const;  // Whether all that the run's start wrote is still there.

  // Between steps. Saves in the background if it is time to, or if these are the best weights so far.
  void save_if_due(bool best);
  void expect_a_save();

  [[nodiscard]] std::int64_t saved_step() const { return saved_step_; }
  [[nodiscard]] double seconds_since_save() const { return since_save_.seconds(); }

  // Any shards must be on disk first, for all of these.
  void save_now(bool best);
  void save_after_failure(bool best);  // Saves any unsaved step, and only warns if it cannot.
  void log_save_after_failure(const std::optional<std::string>& why_not);
  void drop_unused_shards() { store_.drop_unused_shards(replica_.counters.step); }
  void write_model();  // With averaged weights, if the run keeps them.
  void write_finished_run(const Summary& summary, bool best);

 private:
  void resume(const Checkpoint& checkpoint);
  void require_resumable(std::int64_t last_step) const;

  RunFolder& folder_;
  const Settings& to_store_;
  const ModelInfo& model_;
  Replica& replica_;
  Log& log_;
  Metadata metadata_;
  CheckpointStore store_;
  Checkpointer checkpointer_;
  std::int64_t saved_step_ = 0;
  std::int64_t appended_step_ = 0;
  StepRecord last_step_;  // As of the last catch_up().

  Stopwatch since_save_;
};

// A data set's size and fingerprint, as one line.
std::string describe_data(const Dataset* data);
std::string describe_evaluation_data(const Task& task);

}  // namespace lockstep
