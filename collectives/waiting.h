// What every wait for a peer shares: when to stop spinning, when to give up, and what to say then.
#pragma once

#include <string_view>

#include "collectives/communicator.h"

namespace lockstep {

// Covers the usual skew between ranks that are inside one collective, and is about what a sleep and a wake-up cost. A
// peer that takes longer is probably still computing, and so might this rank's other threads be.
inline constexpr Seconds kBriefSpin{60e-6};

// One wait. A caller looks for progress, and when it finds none either spins or sleeps on whatever its medium offers.
class Wait {
 public:
  static constexpr Seconds kLongestSleep{0.025};  // So that an abort is seen soon.

  Wait(const Patience& patience, Seconds spin) : patience_(patience), spin_(spin) {}

  // Pauses the core for an instant and returns true, until the time for spinning is spent.
  [[nodiscard]] bool spin();

  // Throws GroupError if the group was aborted, or if nothing has moved for the whole timeout.
  void check(int rank, int awaited_rank) const;

  void note_progress() { idle_ = {}; }
  [[nodiscard]] Seconds idle() const { return Seconds{idle_.seconds()}; }

 private:
  Patience patience_;
  Seconds spin_;
  Stopwatch idle_;
};

void throw_if_aborted(const Patience& patience);

[[nodiscard]] GroupError lost_peer(int rank, int lost_rank, std::string_view how);

}  // namespace lockstep
