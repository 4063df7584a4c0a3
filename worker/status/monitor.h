// Follows a run on every rank, across groups, and tells where its time goes: in the log, on the status page, in the
// summary and in a trace.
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
  Monitor(Member& member, Log& log);  // Before the member connects, so that it hears which network NCCL chooses.
  ~Monitor();

  // These three are collective. Only rank 0 has a folder.
  void joined(Trainer& trainer, const std::filesystem::path* folder);
  void after_step(const StepRecord& step);
  void complete(Summary& summary);  // With all ranks' figures and the verdict on the whole run, which it also logs.

  void before_evaluation();
  void after_evaluation(std::int64_t step, const Evaluation& evaluation);

  // These need no group, so they serve after a failure too.
  void end(const Summary& summary, const std::filesystem::path& folder);  // The last report.
  void drop_folder();
  [[nodiscard]] std::optional<status::Verdict> verdict() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace lockstep
