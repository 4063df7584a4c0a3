#pragma once

#include <sys/types.h>

#include <csignal>
#include <optional>
#include <span>
#include <string>

#include "worker/launch/launcher.h"

namespace lockstep {

// A process that never outlives this object or the thread that made it, however that thread ends. It leads its own
// process group, so that Ctrl-C reaches it only once, through its parent.
class ChildProcess {
 public:
  struct Exit {
    int status = 0;
    int signal = 0;  // The signal that killed it, or zero.

    [[nodiscard]] std::string described() const;  // "exited with status 1", "was killed by signal 9 (Killed)"
  };

  // A program without a slash is looked for on PATH. Throws InputError if it cannot be started.
  ChildProcess(std::span<const std::string> command, const Environment& environment, const sigset_t& signal_mask,
               bool reads_terminal = false);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  [[nodiscard]] pid_t pid() const { return pid_; }
  [[nodiscard]] bool running() const { return running_; }  // Until reap() has returned its exit.
  void signal(int number) const;                           // Signals its whole process group.
  std::optional<Exit> reap();                              // Never waits.

 private:
  pid_t pid_ = 0;
  bool running_ = true;
  bool has_own_session_;
};

}  // namespace lockstep
