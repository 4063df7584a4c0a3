#include "collectives/waiting.h"

#include <algorithm>
#include <thread>

#include "base/text.h"

namespace lockstep {

std::string PeerError::Fields::message(std::string_view timeout_name) const {
  if (kind == kTimedOut) {
    return text("rank ", rank, " waited ", timeout.count(), " s for rank ", peer,
                " in a collective. Read that rank's log first; if it is only slow, raise ", timeout_name, '.');
  }
  if (kind == kUnreachable) {
    return text("rank ", rank, " cannot reach rank ", peer, " (", cause,
                "). Check that it is running, and that no firewall stands between the hosts.");
  }
  if (kind == kLost) return text("rank ", rank, " lost rank ", peer, " (", cause, "). Read that rank's log first.");
  return text("rank ", rank, " cannot accept a peer's connection: ", cause, ". Raise `ulimit -n`.");
}

bool Wait::spin() {
  if (idle() >= spin_) return false;
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
  return true;
}

void Wait::check(int rank, int awaited_rank) const {
  throw_if_aborted(limits_);
  if (idle() < limits_.timeout) return;
  throw PeerError{{.kind = PeerError::kTimedOut, .rank = rank, .peer = awaited_rank, .timeout = limits_.timeout}};
}

void Wait::back_off() const { std::this_thread::sleep_for(std::min(idle() / 8, Seconds{1e-3})); }

void throw_if_aborted(const Patience& limits) {
  if (limits.abort != nullptr) limits.abort->throw_if_raised();
}

}  // namespace lockstep
