// The last guard against a hang. When all ranks are stuck alike, or there is only one, nobody waits in a collective, so
// no deadline of one passes.
#pragma once

#include <atomic>
#include <thread>

#include "base/clock.h"
#include "base/log.h"
#include "worker/membership/liveness_file.h"

namespace lockstep {

// Warns when this worker has made no progress for well over `stall`. In a step's own work, it ends the process after
// twice that. Loading the data has no limit, so meanwhile this shows the sign of life.
class HangWatchdog {
 public:
  HangWatchdog(Seconds stall, LivenessFile& sign_of_life, Log& log);

  void note_progress(std::int64_t step, const char* phase) {  // `phase` is a string literal.
    step_.store(step, std::memory_order_relaxed);
    phase_.store(phase, std::memory_order_relaxed);
    moved_.store(true, std::memory_order_relaxed);
  }

 private:
  void watch(const std::stop_token& stop);

  Seconds stall_;
  LivenessFile& sign_of_life_;
  Log& log_;
  std::atomic<std::int64_t> step_{0};
  std::atomic<const char*> phase_{""};
  std::atomic<bool> moved_{false};
  std::jthread thread_;
};

}  // namespace lockstep
