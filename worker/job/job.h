// Takes one worker through a job, from group to group, until the run ends or cannot go on. The ranks compare errors
// after each stage of a group's set-up, so an error on any rank is reported once.
#pragma once

#include <atomic>

#include "worker/agreement/job_config.h"
#include "worker/job/worker.h"
#include "worker/run/run.h"
#include "worker/shards/shard_rescue.h"
#include "worker/state/handover.h"

namespace lockstep {

class Job {
 public:
  Job(Settings settings, const ModelEntry& model, Member& member, Console& console);

  // Collective. Throws AgreedFailure, or whatever went wrong on this rank alone.
  ExitStatus run(StopSignals& signals, bool terminal);

  void record_failure(const std::string& why);

 private:
  // For messages that every rank would otherwise repeat.
  class RankZeroLog final : public Log {
   public:
    explicit RankZeroLog(Log& console) : console_(console) {}
    void write(Severity severity, std::string_view message) override {
      if (speaks) console_.write(severity, message);
    }

    std::atomic<bool> speaks = false;

   private:
    Log& console_;
  };

  enum class StateHealth : std::uint8_t {
    kInitial,  // As the seed made it.
    kValid,
    kInvalid,  // Half overwritten, or stale because the job went on without this worker.
  };

  GroupChange join_running_job(const StopSignals& signals);
  GroupChange change_group(const std::optional<GroupError>& error, const StopSignals& signals);
  ExitStatus withdraw();
  ExitStatus end_job(const GroupChange& change);
  [[nodiscard]] bool holds_the_run();
  // False if the last step should have been saved and was not. `await_turn` is called before it writes a checkpoint.
  bool rescue(const std::string& why, const std::function<void()>& await_turn = [] {});
  ShardRescueOutcome rescue_own_shards();
  void drop_folder();

  // job_set_up.cpp
  std::optional<ExitStatus> train_in_group(StopSignals& signals, bool terminal);
  void set_up(StopSignals& signals, bool terminal);
  void hold_folder();
  RunFiles* make_folder_again();
  InheritedSettings inherited_from_folder(HostValues& host);
  [[nodiscard]] bool starts_afresh() const;
  void make_replica();
  void make_compute(const Settings& settings);
  [[nodiscard]] JobConfig config_of_replica();
  void with_advice_on_sharding(const std::function<void()>& allocate);
  void require_folder_in_sight(bool has_entered) const;

  // job_state.cpp
  void share_state(Communicator& communicator, HostValues& host);
  bool keep_shards(Communicator& communicator, HostValues& host, int source, const StateVersion& newest);
  std::function<void()> read_state(Communicator& communicator, HostValues& host);
  void hand_over_replica(Communicator& communicator, HostValues& host, const Handover& handover, bool step_is_open);
  void load_own_shards(Communicator& communicator, HostValues& host, const std::function<void()>& load);
  [[nodiscard]] std::vector<int> numbered_hosts() const;

  const Settings asked_;
  std::optional<const Settings> shared_;    // From inherit().
  std::optional<const Settings> resolved_;  // From resolve().
  const ModelEntry& model_;
  Member& member_;
  Console& console_;
  RankZeroLog log_once_;
  StateHealth state_ = StateHealth::kInitial;
  bool joined_late_ = false;
  bool own_ranges_overwritten_ = false;  // Of the weights, by a hand-over that was cut short.

  std::optional<RunFolder> folder_;
  Monitor monitor_{member_, console_};
  std::optional<HostMemory> host_memory_;
  std::unique_ptr<Compute> compute_;
  std::unique_ptr<Task> task_;
  std::optional<Trainer> trainer_;
  std::optional<RunFiles> files_;
  std::optional<Run> run_;
};

}  // namespace lockstep
