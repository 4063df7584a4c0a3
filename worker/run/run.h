// A run from its present step to its end: when to step, evaluate, save and stop. All ranks take the same path.
#pragma once

#include "base/console.h"
#include "worker/membership/launch.h"
#include "worker/report/progress.h"
#include "worker/run/run_files.h"
#include "worker/run/sharded_saves.h"
#include "worker/run/stop_signals.h"
#include "worker/settings/watch.h"
#include "worker/status/monitor.h"
#include "worker/trainer/run_observer.h"
#include "worker/trainer/trainer.h"

namespace lockstep {

class Run {
 public:
  struct Context {
    Member& member;
    const StopSignals& signals;
    Console& console;
    bool terminal;
    Monitor& monitor;
    std::function<RunFiles*()> make_folder_again;
    RunFiles* files = nullptr;  // Null except on rank 0.
  };

  Run(Trainer& trainer, Context context);

  // Collective, once for each group. Empty if the group has paused between steps to let a worker join or leave.
  std::optional<ExitStatus> resume_in_group(RunFiles* files);
  void lose_group();
  void conclude_alone(ExitStatus status);  // Tells the observer that the run is over, with no collective.

  [[nodiscard]] RunNotes& notes() { return notes_; }
  [[nodiscard]] bool is_at_its_best() const;
  [[nodiscard]] bool state_in_doubt() const { return state_in_doubt_; }
  [[nodiscard]] bool is_to_leave() const { return is_to_leave_; }  // The group has agreed to go on without this rank.

  // What is known without asking other ranks, which may be gone.
  [[nodiscard]] Summary summary(RunStatus status, std::string reason) const;

 private:
  enum class Signalled : std::uint8_t { kNobody, kSomeToLeave, kToStop };

  [[nodiscard]] bool out_of_patience() const;
  [[nodiscard]] bool ended_by_observer() const;
  [[nodiscard]] bool at_the_end() const;
  [[nodiscard]] bool evaluation_due() const;
  std::optional<ExitStatus> train();
  void tell_observer_of_end(ExitStatus status);
  bool already_finished();
  void call_observer(const std::function<bool()>& call);
  void keep_folder_whole();
  std::optional<ExitStatus> loop();
  Signalled agree_on_signals();
  void run_state_check(const std::function<void()>& check);  // If it throws, the state is not saved.
  void check_replicas();
  void save_if_due();
  void save_after_failure();
  void step();
  void report(StepRecord& record);  // To the callbacks, which may add to it, and then to the folder.
  bool evaluate();
  ExitStatus finish();
  ExitStatus stop(const std::string& reason);
  Summary summary_of_all(RunStatus status, std::string reason);
  void log_once(const std::string& message);

  Trainer& trainer_;
  Context context_;
  Replica& replica_;
  const Settings& settings_;
  Counters& counters_;
  Trainer::StopWanted signalled_;
  Trainer::StopWanted pause_wanted_;
  RunObserver* observer_;  // May be null.
  bool can_evaluate_;
  WatchedMetric watched_;
  bool observer_watches_ = false;  // True if it does on any rank.
  bool observer_knows_the_end_ = false;
  RunNotes notes_;
  std::string transport_;
  std::optional<Progress> progress_;
  std::optional<ShardedSaves> sharded_saves_;
  bool best_unsaved_ = false;
  bool state_in_doubt_ = false;
  bool is_to_leave_ = false;
  std::vector<double> step_ms_;  // The latest steps' times.
  double step_seconds_ = 0;
  Stopwatch since_folder_check_;
  std::int64_t samples_ = 0;
};

}  // namespace lockstep
