// What all waits for a peer share: when to stop spinning, when to give up, and which error to throw.
#pragma once

#include <string_view>

#include "collectives/communicator.h"

namespace lockstep {

// A failure between two ranks. It carries the parts of its message, for a caller that has other numbers for the ranks
// or another name for the timeout.
class PeerError : public GroupError {
 public:
  enum Kind : std::uint8_t { kTimedOut, kLost, kUnreachable, kCannotAccept };
  struct Fields {
    Kind kind = kLost;
    int rank = 0;
    int peer = 0;  // Unknown for kCannotAccept.
    std::string cause;
    Seconds timeout{0};

    [[nodiscard]] std::string message(std::string_view timeout_name) const;
  };

  explicit PeerError(Fields parts) : GroupError(parts.message("--stall-timeout")), fields(std::move(parts)) {}

  Fields fields;
};

// Covers the usual skew between ranks inside one collective, and is about the cost of a sleep and a wake-up. A peer
// that takes longer is probably still computing, and this rank's other threads may need the core.
inline constexpr Seconds kBriefSpin{60e-6};

// The state of one wait. The caller polls for progress, and without any it spins or sleeps on what its medium offers.
class Wait {
 public:
  static constexpr Seconds kLongestSleep{0.025};  // So that an abort is seen soon.

  Wait(const Patience& limits, Seconds spin) : limits_(limits), spin_(spin) {}

  // Pauses the core for an instant and returns true. Returns false once the time for spinning is used up.
  [[nodiscard]] bool spin();

  // Throws GroupError if the group was aborted, or if nothing has moved for the whole timeout.
  void check(int rank, int awaited_rank) const;

  // For a medium with nothing to block on. Sleeps grow with the wait, so they lengthen it by only a small fraction.
  void back_off() const;

  void note_progress() { idle_ = {}; }
  [[nodiscard]] Seconds idle() const { return Seconds{idle_.seconds()}; }

 private:
  Patience limits_;
  Seconds spin_;
  Stopwatch idle_;
};

void throw_if_aborted(const Patience& limits);

}  // namespace lockstep
