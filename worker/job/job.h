// One worker's way through a job: from group to group, until the run ends or nothing more can be done. Each stage of a
// group's set-up ends in an agreement, so whatever is wrong on any rank is told once.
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
  // For what all ranks would say alike.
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

  enum class Copy : std::uint8_t {
    kPristine,  // As the seed made it.
    kWhole,
    kSpoiled,  // Half overwritten, or left behind by the job.
  };

  GroupChange come_in(const StopSignals& signals);
  GroupChange change_group(const std::optional<GroupError>& error, const StopSignals& signals);
  ExitStatus withdraw();
  ExitStatus meet_the_end(const GroupChange& change);
  [[nodiscard]] bool holds_the_run();
  bool rescue(const std::string& why);  // False if the last step should have been saved and was not.
  void drop_folder();

  // job_set_up.cpp
  std::optional<ExitStatus> take_part(StopSignals& signals, bool terminal);
  void set_up(StopSignals& signals, bool terminal);
  void hold_folder();
  void settle_exact_settings(HostValues& host);
  void keep_stored_switches(HostValues& host);
  [[nodiscard]] bool starts_afresh() const;
  [[nodiscard]] std::optional<Settings> settings_to_continue() const;
  void make_replica();
  void make_compute();
  [[nodiscard]] JobConfig terms_of_replica();
  void share_state(Communicator& communicator, HostValues& host);
  void read_state();

  Settings settings_;  // As asked for. The run stores these, so that "auto" is worked out anew on the next machine.
  Settings running_;   // As they apply here.
  const ModelEntry& model_;
  Member& member_;
  Console& console_;
  RankZeroLog log_once_;
  Copy copy_ = Copy::kPristine;
  bool came_in_late_ = false;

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
