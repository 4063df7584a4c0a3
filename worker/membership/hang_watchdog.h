// The last guard against a hang. When all ranks are stuck at the same place, or there is only one, no rank waits in a
// collective, so no collective times out.
#pragma once

#include <atomic>
#include <thread>

#include "base/clock.h"
#include "base/log.h"
#include "worker/membership/liveness_file.h"

namespace lockstep {

// Warns when this worker has made no progress for 1.5 times `stall`. If it is inside a step, ends the process at twice
// `stall`. Loading the data has no time limit, so the watchdog keeps the liveness file fresh meanwhile.
class HangWatchdog {
 public:
  HangWatchdog(Seconds stall, LivenessFile& liveness_file, Log& log);

  void note_progress(std::int64_t step, const char* phase) {  // `phase` is a string literal.
    step_.store(step, std::memory_order_relaxed);
    phase_.store(phase, std::memory_order_relaxed);
    progressed_.store(true, std::memory_order_relaxed);
  }

 private:
  void watch(const std::stop_token& stop);

  Seconds stall_;
  LivenessFile& liveness_file_;
  Log& log_;
  std::atomic<std::int64_t> step_{0};
  std::atomic<const char*> phase_{""};
  std::atomic<bool> progressed_{false};
  std::jthread thread_;
};

}  // namespace lockstep
