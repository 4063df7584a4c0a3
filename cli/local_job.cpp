#include "cli/local_job.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <memory>
#include <set>

#include "base/clock.h"
#include "base/error.h"
#include "base/file_descriptor.h"
#include "base/text.h"
#include "cli/child_process.h"
#include "coordinator/server.h"
#include "coordinator/status/site.h"
#include "coordinator/token.h"
#include "worker/launch/process.h"

namespace lockstep {
namespace {

// How long the rest get to exit after one has failed. Bad input is reported by rank 0 alone, which may reach it later
// than the others. Survivors of a loss first save the run, and leave together.
constexpr Seconds kGraceAfterFailure{5};
constexpr Seconds kGraceAfterBadInput{30};
constexpr Seconds kGraceForSaving{600};

constexpr std::array kBySeverity{kExitFinished, kExitStopped, kExitFailed, kExitBadInput};

ExitStatus status_of(const ChildProcess::Exit& exit) {
  const auto* const known = std::ranges::find(kBySeverity, exit.status);
  return exit.signal == 0 && known != kBySeverity.end() ? *known : kExitFailed;
}

// Gives a script's own init_process_group() the variables that torchrun would. The socket does not listen: it keeps the
// kernel from giving the port to another program, and still lets rank 0's store bind it.
FileDescriptor set_torch_variables(Environment& environment, int workers) {
  environment["WORLD_SIZE"] = environment["LOCAL_WORLD_SIZE"] = text(workers);
  environment["MASTER_ADDR"] = "127.0.0.1";
  environment.erase("TORCHELASTIC_USE_AGENT_STORE");
  if (environment.contains("MASTER_PORT")) return {};
  FileDescriptor held{::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)};
  const int on = 1;
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* const generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t length = sizeof address;
  if (held && ::bind(held.get(), generic, length) == 0 && ::getsockname(held.get(), generic, &length) == 0 &&
      ::setsockopt(held.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0) {
    environment["MASTER_PORT"] = text(ntohs(address.sin_port));
  }
  return held;
}

class LocalJob {
 public:
  LocalJob(const LocalJobOptions& options, const HeldSignals& signals, Log& log)
      : options_(options), signals_(signals), log_(log), workers_(options.workers) {
    environment_.erase(kFailAfterLossVariable);  // With it, a survivor's exit would look like a further failure.
    environment_[kSizeVariable] = text(options.workers);
    if (options.workers > 1) {
      ServerOptions serving{.workers = options.workers, .token = random_token()};
      site_.subscribe(serving);
      server_.emplace(serving, silent_log_);
      environment_[kCoordinatorVariable] = Address::loopback(server_->port()).spelled();
      environment_[kTokenVariable] = serving.token;
    }
    for (int rank = 0; rank < options.workers; ++rank) start(rank);
  }

  ExitStatus supervise() {
    while (std::ranges::any_of(workers_, [](const auto& worker) { return worker->running(); })) {
      if (const std::optional<int> signal = signals_.take()) pass_on(*signal);
      kill_stuck_workers();
      for (int rank = 0; rank < options_.workers; ++rank) {
        if (const auto exit = workers_[rank]->reap()) note_exit(rank, *exit);
      }
    }
    // A killed worker does not fail the job if the survivors saved the run, or finished it with --min-workers.
    if (any_killed_ && status_ == kExitFinished && !(server_ && server_->survives())) return kExitFailed;
    const std::optional<JobOutcome> outcome = server_ ? server_->outcome() : std::nullopt;
    if (status_ == kExitStopped && outcome && !outcome->finished) return status_after_loss_;
    return status_.value_or(kExitFailed);
  }

 private:
  void start(int rank) {
    environment_[kRankVariable] = environment_["RANK"] = environment_["LOCAL_RANK"] = text(rank);
    // breakpoint() stops rank 0 alone, which has the terminal.
    Environment own = environment_;
    if (rank > 0) own.try_emplace("PYTHONBREAKPOINT", "0");
    workers_[rank] = std::make_unique<ChildProcess>(options_.command, own, signals_.mask_before(),
                                                    /*reads_terminal=*/rank == 0 && ::isatty(STDIN_FILENO) != 0);
    killed_.erase(rank);
  }

  void pass_on(int signal) {
    if (signal == SIGCHLD) return;
    for (const auto& worker : workers_) worker->signal(signal);
    if (signal == SIGTSTP) static_cast<void>(std::raise(SIGSTOP));
    stopping_ = stopping_ || (signal != SIGTSTP && signal != SIGCONT);
  }

  void note_exit(int rank, const ChildProcess::Exit& exit) {
    if (server_) server_->process_ended(rank, exit.described());
    const ExitStatus status = status_of(exit);
    if (came_too_late(rank)) return;
    const bool could_explain_itself = exit.signal == 0 && exit.status == status;
    if (!could_explain_itself && !killed_.contains(rank)) log_.error(text(name(rank), " ", exit.described(), "."));
    if (server_ && server_->survives() && !server_->outcome()) {
      if (!stopping_ && (status == kExitFailed || status == kExitStopped)) restart(rank);
      return;
    }
    if (exit.signal != 0) {
      any_killed_ = true;
    } else if (!status_ || std::ranges::find(kBySeverity, status) > std::ranges::find(kBySeverity, *status_)) {
      status_ = status;
    }
    if (status == kExitBadInput) start_grace(kGraceAfterBadInput);
    const bool survivors_save = server_ && server_->has_begun() && (exit.signal != 0 || ++exits_ == 1);
    if (status == kExitFailed) start_grace(survivors_save ? kGraceForSaving : kGraceAfterFailure);
  }

  // A restarted worker that had not joined when the job ended does not count towards the job's exit status.
  [[nodiscard]] bool came_too_late(int rank) const {
    return restarted_.contains(rank) && server_->outcome() && !server_->has_in_group(rank);
  }

  void restart(int rank) {
    if (restarts_ == options_.max_restarts) {
      if (restarts_ > 0) log_.warn(text(name(rank), " is not started again: --max-restarts is ", restarts_, "."));
      return;
    }
    log_.info(text("Starting a worker in place of ", name(rank), ": restart ", ++restarts_, " of at most ",
                   options_.max_restarts, "."));
    // Drain the coordinator's list first, or its entry for the old process would kill the new one.
    kill_stuck_workers();
    try {
      start(rank);
      restarted_.insert(rank);
    } catch (const std::exception& error) {
      log_.error(error.what());
    }
  }

  void start_grace(Seconds wait) {
    const Deadline deadline = Deadline::after(wait);
    if (!grace_ || deadline.when() < grace_->when()) grace_ = deadline;
  }

  void kill_stuck_workers() {
    for (const int rank : server_ ? server_->take_ranks_to_kill() : std::vector<int>{}) {
      if (rank < options_.workers) kill(rank, "which the job has left behind");
    }
    for (const int rank : restarted_) {
      if (came_too_late(rank)) workers_[rank]->signal(SIGKILL);
    }
    if (!grace_ || !grace_->passed()) return;
    for (int rank = 0; rank < options_.workers; ++rank) kill(rank, "which did not exit after the job had failed");
  }

  void kill(int rank, std::string_view why) {
    if (!workers_[rank]->running() || !killed_.insert(rank).second) return;
    log_.warn(text("killing ", name(rank), ", ", why, "."));
    workers_[rank]->signal(SIGKILL);
  }

  [[nodiscard]] std::string name(int rank) const { return text("rank ", rank, " (pid ", workers_[rank]->pid(), ")"); }

  const LocalJobOptions& options_;
  const HeldSignals& signals_;
  Log& log_;
  SilentLog silent_log_;  // For the coordinator: the workers already log the same events.
  Environment environment_ = read_environment();
  FileDescriptor store_port_ = set_torch_variables(environment_, options_.workers);
  ExitStatus status_after_loss_ = status_after_loss(environment_);
  status::Site site_{log_};
  std::optional<CoordinatorServer> server_;
  std::vector<std::unique_ptr<ChildProcess>> workers_;  // By the rank that each was started as.
  std::set<int> killed_;
  std::set<int> restarted_;
  std::optional<Deadline> grace_;
  int restarts_ = 0;
  int exits_ = 0;
  bool stopping_ = false;
  bool any_killed_ = false;
  std::optional<ExitStatus> status_;  // The worst among the workers that ended with the job.
};

}  // namespace

int run_local_job(const LocalJobOptions& options, const HeldSignals& signals, Log& log) {
  return LocalJob{options, signals, log}.supervise();
}

}  // namespace lockstep
