// Measures where a run's time goes, on every rank and across changes of group. It reports that in the log, on the
// status page, in summary.json and in the trace.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "base/log.h"
#include "worker/report/records.h"

namespace lockstep {

class Member;
class Trainer;

class Monitor {
 public:
  Monitor(Member& member, Log& log);  // Construct it before the member connects, to capture NCCL's log.
  ~Monitor();

  // These three are collective. `folder` is null on every rank but 0.
  void joined(Trainer& trainer, const std::filesystem::path* folder);
  void after_step(const StepRecord& step);
  void complete(Summary& summary);  // Adds all ranks' figures and the verdict on the whole run, and logs that verdict.

  void before_evaluation();
  void after_evaluation(std::int64_t step, const Evaluation& evaluation);

  // These do not communicate, so they also work after the group has failed.
  void end(const Summary& summary, const std::filesystem::path& folder);  // Publishes the final report.
  void write_to(const std::filesystem::path* folder);                     // Null stops its writing.
  [[nodiscard]] std::optional<status::Verdict> verdict() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace lockstep
