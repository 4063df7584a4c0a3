#pragma once

#include <csignal>
#include <map>

namespace lockstep {

// Turns signals into a request to save and stop, while it lives. Only one may exist at a time.
class StopSignals {
 public:
  // Catches only SIGUSR1. Before training starts there is nothing to save, so SIGINT and SIGTERM still end the process.
  StopSignals();
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;
  ~StopSignals();

  // A later SIGINT, two seconds or more after the first, ends the process at once.
  void catch_interrupt_and_terminate();

  [[nodiscard]] bool raised() const;
  [[nodiscard]] bool raised_by_sigterm_alone() const;

 private:
  void handle(int signal);

  std::map<int, struct sigaction> replaced_;
};

}  // namespace lockstep
