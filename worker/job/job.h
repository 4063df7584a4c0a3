// Takes one worker through a job, from group to group, until the run ends or cannot go on. The ranks compare errors
// after each stage of a group's set-up, so an error on any rank is reported once.
#pragma once

#include <atomic>

#include "worker/agreement/job_config.h"
#include "worker/job/worker.h"
#include "worker/run/run.h"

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
  bool rescue(const std::string& why);  // False if the last step should have been saved and was not.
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
  void share_state(Communicator& communicator, HostValues& host);
  void read_state();

  const Settings asked_;
  std::optional<const Settings> shared_;    // From inherit().
  std::optional<const Settings> resolved_;  // From resolve().
  const ModelEntry& model_;
  Member& member_;
  Console& console_;
  RankZeroLog log_once_;
  StateHealth state_ = StateHealth::kInitial;
  bool joined_late_ = false;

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
