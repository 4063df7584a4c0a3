#pragma once

#include <sys/types.h>

#include <csignal>
#include <optional>
#include <span>
#include <string>

#include "worker/launch/launcher.h"

namespace lockstep {

// A process that never outlives this object, nor the thread that made it, however that ends. It leads a process group
// of its own, so that Ctrl-C reaches it once, through its parent, and not twice.
class ChildProcess {
 public:
  struct Exit {
    int status = 0;
    int signal = 0;  // If not zero, it was killed by this one.

    [[nodiscard]] std::string described() const;  // "exited with status 1", "was killed by signal 9 (Killed)"
  };

  // A program without a slash is looked for on PATH. Throws InputError if it cannot be started.
  ChildProcess(std::span<const std::string> command, const Environment& environment, const sigset_t& signal_mask);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  [[nodiscard]] pid_t pid() const { return pid_; }
  [[nodiscard]] bool running() const { return running_; }  // Until reap() has returned its exit.
  void signal(int number) const;                           // It and whatever it started.
  std::optional<Exit> reap();                              // Never waits.

 private:
  pid_t pid_ = 0;
  bool running_ = true;
};

}  // namespace lockstep
