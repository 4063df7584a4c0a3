// Sets one rank up for a run. Each stage ends in an agreement, so whatever is wrong on any rank is told once.
#pragma once

#include "worker/job/run.h"
#include "worker/job/worker.h"

namespace lockstep {

class Job {
 public:
  Job(Settings settings, const ModelEntry& model, Member& member, Console& console);

  // Collective. Throws AgreedFailure, GroupError, or whatever went wrong on this rank alone.
  ExitStatus run(StopSignals& signals, bool terminal);

  void record_failure(const std::string& why);

 private:
  void settle_exact_settings(HostValues& host);
  void require_same_settings(HostValues& host) const;
  void make_replica();
  void make_compute();
  void require_same_replica(HostValues& host);

  Settings settings_;  // As asked for. The run stores these, so that "auto" is worked out anew on the next machine.
  Settings running_;   // As they apply here.
  const ModelEntry& model_;
  Member& member_;
  Console& console_;
  SilentLog silent_;
  Log& log_once_;  // Rank 0's console.

  std::optional<RunFolder> folder_;
  std::optional<HostMemory> host_memory_;
  std::unique_ptr<Compute> compute_;
  std::unique_ptr<Task> task_;
  std::optional<Trainer> trainer_;
  std::optional<RunFiles> files_;
  std::optional<Run> run_;
};

}  // namespace lockstep
