#include "worker/run/stop_signals.h"

#include <atomic>
#include <cstdint>
#include <ctime>

namespace lockstep {
namespace {

// A handler can reach nothing but globals.
std::atomic<std::uint32_t> signals_raised{0};  // One bit for each signal number.
std::atomic<std::int64_t> first_interrupt_ms{0};

void on_signal(int signal) {
  signals_raised |= 1U << signal;
  if (signal != SIGINT) return;
  // One Ctrl-C can arrive twice, from the terminal and from the launcher, so a quick repeat does not count.
  constexpr std::int64_t kSecondInterruptMs = 2000;
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  const std::int64_t now_ms = (now.tv_sec * 1000) + (now.tv_nsec / 1'000'000);
  std::int64_t first = 0;
  if (!first_interrupt_ms.compare_exchange_strong(first, now_ms) && now_ms - first >= kSecondInterruptMs) {
    static_cast<void>(std::signal(SIGINT, SIG_DFL));
    static_cast<void>(std::raise(SIGINT));
  }
}

}  // namespace

StopSignals::StopSignals() {
  signals_raised = 0;
  first_interrupt_ms = 0;
  handle(SIGUSR1);
  // A file-size limit should fail the write, as a full disk does, and not end the job.
  struct sigaction ignore{};
  ignore.sa_handler = SIG_IGN;
  sigaction(SIGXFSZ, &ignore, &replaced_[SIGXFSZ]);
}

StopSignals::~StopSignals() {
  // Once a stop is under way, a repeat of the signal must not kill the process and change its exit status.
  if (raised()) return;
  for (const auto& [signal, action] : replaced_) sigaction(signal, &action, nullptr);
}

void StopSignals::catch_interrupt_and_terminate() {
  if (replaced_.contains(SIGINT)) return;
  handle(SIGINT);
  handle(SIGTERM);
}

bool StopSignals::raised() const { return signals_raised != 0; }
bool StopSignals::raised_by_sigterm_alone() const { return signals_raised == 1U << SIGTERM; }

void StopSignals::handle(int signal) {
  struct sigaction action{};
  action.sa_handler = on_signal;
  action.sa_flags = SA_RESTART;
  sigaction(signal, &action, &replaced_[signal]);
}

}  // namespace lockstep
