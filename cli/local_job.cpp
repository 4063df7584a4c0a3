#include "cli/local_job.h"

#include <algorithm>
#include <array>
#include <deque>
#include <set>

#include "base/clock.h"
#include "base/error.h"
#include "base/text.h"
#include "cli/child_process.h"
#include "coordinator/server.h"
#include "coordinator/token.h"
#include "worker/launch/process.h"

namespace lockstep {
namespace {

// How long the rest get to report and exit after one has failed. Bad input is reported by rank 0 alone, which may reach
// it later than the others.
constexpr Seconds kGraceAfterFailure{5};
constexpr Seconds kGraceAfterBadInput{30};

constexpr std::array kByGravity{kExitFinished, kExitStopped, kExitFailed, kExitBadInput};

ExitStatus status_of(const ChildProcess::Exit& exit) {
  const auto* const known = std::ranges::find(kByGravity, exit.status);
  return exit.signal == 0 && known != kByGravity.end() ? *known : kExitFailed;
}

class LocalJob {
 public:
  LocalJob(std::span<const std::string> command, int size, const HeldSignals& signals, Log& log)
      : signals_(signals), log_(log) {
    Environment environment = read_environment();
    environment[kSizeVariable] = text(size);
    if (size > 1) {
      const ServerOptions options{.workers = size, .token = random_token()};
      server_.emplace(options, silence_);
      environment[kCoordinatorVariable] = Address::loopback(server_->port()).spelled();
      environment[kTokenVariable] = options.token;
    }
    for (int rank = 0; rank < size; ++rank) {
      environment[kRankVariable] = text(rank);
      workers_.emplace_back(command, environment, signals.mask_before());
    }
  }

  ExitStatus supervise() {
    while (std::ranges::any_of(workers_, &ChildProcess::running)) {
      if (const std::optional<int> signal = signals_.take()) pass_on(*signal);
      for (int rank = 0; rank < std::ssize(workers_); ++rank) {
        if (const auto exit = workers_[rank].reap()) note_exit(rank, *exit);
      }
      kill_those_that_will_not_exit();
    }
    return status_;
  }

 private:
  void pass_on(int signal) {
    if (signal == SIGCHLD) return;
    for (const ChildProcess& worker : workers_) worker.signal(signal);
    if (signal == SIGTSTP) static_cast<void>(std::raise(SIGSTOP));
  }

  void note_exit(int rank, const ChildProcess::Exit& exit) {
    if (server_) server_->process_ended(rank, exit.described());
    const ExitStatus status = status_of(exit);
    if (std::ranges::find(kByGravity, status) > std::ranges::find(kByGravity, status_)) status_ = status;
    const bool could_explain_itself = exit.signal == 0 && exit.status == status;
    if (!could_explain_itself && !killed_.contains(rank)) log_.error(text(name(rank), " ", exit.described(), "."));
    if (!grace_ && status == kExitFailed) grace_ = Deadline::after(kGraceAfterFailure);
    if (!grace_ && status == kExitBadInput) grace_ = Deadline::after(kGraceAfterBadInput);
  }

  void kill_those_that_will_not_exit() {
    const std::optional<JobOutcome> outcome = server_ ? server_->outcome() : std::nullopt;
    if (outcome && outcome->silent_rank) kill(*outcome->silent_rank, "which has stopped answering");
    if (!grace_ || !grace_->passed()) return;
    for (int rank = 0; rank < std::ssize(workers_); ++rank) kill(rank, "which did not exit after the job had failed");
  }

  void kill(int rank, std::string_view why) {
    if (!workers_[rank].running() || !killed_.insert(rank).second) return;
    log_.warn(text("killing ", name(rank), ", ", why, "."));
    workers_[rank].signal(SIGKILL);
  }

  [[nodiscard]] std::string name(int rank) const { return text("rank ", rank, " (pid ", workers_[rank].pid(), ")"); }

  const HeldSignals& signals_;
  Log& log_;
  SilentLog silence_;  // The workers tell the story themselves.
  std::optional<CoordinatorServer> server_;
  std::deque<ChildProcess> workers_;
  std::set<int> killed_;
  std::optional<Deadline> grace_;
  ExitStatus status_ = kExitFinished;
};

}  // namespace

int run_local_job(std::span<const std::string> command, int workers, const HeldSignals& signals, Log& log) {
  return LocalJob{command, workers, signals, log}.supervise();
}

}  // namespace lockstep
