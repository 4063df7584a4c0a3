#include "collectives/waiting.h"

#include "base/text.h"

namespace lockstep {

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
  throw_if_aborted(patience_);
  if (idle() < patience_.timeout) return;
  throw GroupError{text("rank ", rank, " waited ", patience_.timeout.count(), " s for rank ", awaited_rank,
                        " in a collective. Read that rank's log first; if it is only slow, raise --stall-timeout.")};
}

void throw_if_aborted(const Patience& patience) {
  if (patience.abort != nullptr) patience.abort->throw_if_raised();
}

GroupError lost_peer(int rank, int lost_rank, std::string_view how) {
  return GroupError{text("rank ", rank, " lost rank ", lost_rank, " (", how, "). Read that rank's log first.")};
}

}  // namespace lockstep
