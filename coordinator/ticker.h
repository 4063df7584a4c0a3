#pragma once

#include <algorithm>

#include "base/clock.h"

namespace lockstep {

// Measures a peer's silence. Time in which this process was itself stopped is left out, or a job that is suspended and
// resumed would take everyone for dead.
class Ticker {
 public:
  static constexpr std::chrono::milliseconds kPeriod{100};

  Seconds lap() { return std::min<Seconds>(Seconds{watch_.lap()}, 2 * kPeriod); }

 private:
  Stopwatch watch_;
};

}  // namespace lockstep
