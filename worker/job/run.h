// A run from its present step to its end: when to step, evaluate, save and stop. All ranks take the same path.
#pragma once

#include "base/console.h"
#include "worker/job/run_files.h"
#include "worker/job/run_observer.h"
#include "worker/job/stop_signals.h"
#include "worker/launch/launch.h"
#include "worker/report/progress.h"
#include "worker/trainer/trainer.h"

namespace lockstep {

class Run {
 public:
  struct Surroundings {
    Member& member;
    const StopSignals& signals;
    Console& console;
    bool terminal;
    RunFiles* files;  // Rank 0's alone.
  };

  Run(Trainer& trainer, Surroundings around);

  ExitStatus to_the_end();  // Collective.

  // What is known without asking other ranks, which may be gone.
  [[nodiscard]] Summary summary(RunStatus status, std::string reason) const;

 private:
  [[nodiscard]] bool out_of_patience() const;
  [[nodiscard]] bool at_the_end() const;
  [[nodiscard]] bool can_evaluate() const;
  [[nodiscard]] bool evaluation_due() const;
  ExitStatus train();
  bool already_finished();
  void consult_observer(const std::function<bool()>& call);
  void announce();
  ExitStatus loop();
  void vouch_for_state(const std::function<void()>& check);  // If it throws, the state is not saved.
  void check_replicas();
  void step();
  bool evaluate();
  ExitStatus finish();
  ExitStatus stop(const std::string& reason);
  Summary summary_of_all(RunStatus status, std::string reason);
  void tell(const std::string& message);

  Trainer& trainer_;
  Surroundings around_;
  Replica& replica_;
  const Settings& settings_;
  Counters& counters_;
  Trainer::StopWanted stop_wanted_;
  RunObserver* observer_;  // The task, if it is one.
  bool observer_stops_ = false;
  std::optional<Progress> progress_;
  std::optional<Evaluation> evaluation_;
  bool best_unsaved_ = false;
  bool state_in_doubt_ = false;
  std::vector<double> step_ms_;  // Of the latest steps.
  double step_seconds_ = 0;
  std::int64_t samples_ = 0;
};

}  // namespace lockstep
