#pragma once

#include <pthread.h>

#include <csignal>
#include <ctime>
#include <optional>

namespace lockstep {

// Blocks the signals that a launcher acts on, so that one loop can take them in turn. Only threads started later
// inherit the mask, so make this before any other thread.
class HeldSignals {
 public:
  HeldSignals() {
    static_cast<void>(std::signal(SIGCHLD, SIG_DFL));  // If it is ignored, children's statuses are thrown away.
    sigemptyset(&held_);
    for (const int signal : {SIGCHLD, SIGINT, SIGTERM, SIGUSR1, SIGTSTP, SIGCONT}) sigaddset(&held_, signal);
    pthread_sigmask(SIG_BLOCK, &held_, &before_);
  }
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;
  ~HeldSignals() {
    const timespec now{};
    // Drop pending signals, which would replace the job's exit status.
    while (sigtimedwait(&held_, nullptr, &now) > 0) {
    }
    pthread_sigmask(SIG_SETMASK, &before_, nullptr);
  }

  // Waits a tenth of a second at most.
  [[nodiscard]] std::optional<int> take() const {
    const timespec wait{.tv_sec = 0, .tv_nsec = 100'000'000};
    const int signal = sigtimedwait(&held_, nullptr, &wait);
    return signal > 0 ? std::optional{signal} : std::nullopt;
  }

  [[nodiscard]] const sigset_t& mask_before() const { return before_; }

 private:
  sigset_t held_{};
  sigset_t before_{};
};

}  // namespace lockstep
