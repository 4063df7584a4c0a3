#include "worker/membership/hang_watchdog.h"

#include <algorithm>
#include <array>
#include <condition_variable>
#include <cstdlib>
#include <mutex>

#include "base/error.h"
#include "base/host.h"
#include "base/text.h"

namespace lockstep {
namespace {

constexpr Seconds kCheckPeriod{0.5};

// Loading the data, saving and a user's callbacks may rightly take longer than any step.
constexpr auto kPhasesOfAStep = std::to_array<std::string_view>({"input", "forward", "backward", "evaluation"});

}  // namespace

HangWatchdog::HangWatchdog(Seconds stall, LivenessFile& liveness_file, Log& log)
    : stall_(stall),
      liveness_file_(liveness_file),
      log_(log),
      thread_([this](const std::stop_token& stop) { watch(stop); }) {}

// Counts checks rather than reading a clock, so that time in which the process was suspended is left out.
void HangWatchdog::watch(const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock{mutex};
  std::condition_variable_any stopped;
  Seconds idle{};
  while (!stopped.wait_for(lock, stop, kCheckPeriod, [&] { return stop.stop_requested(); })) {
    idle = progressed_.exchange(false) ? Seconds{} : idle + kCheckPeriod;
    const std::string_view phase = phase_.load();
    if (phase == "loading") liveness_file_.touch();
    const Seconds warning = stall_ * 1.5;  // A waiting peer times out sooner, and gives a better message.
    if (phase.empty() || idle < warning) continue;
    const std::string what = text("the worker on ", host_name(), " has made no progress for ", idle.count(),
                                  " s, in step ", step_.load(), " (", phase, ")");
    if (idle - kCheckPeriod < warning) log_.warn(what);
    if (idle < 2 * stall_ || std::ranges::count(kPhasesOfAStep, phase) == 0) continue;
    log_.error(text(what, ", and ends itself. ", phase == "input" ? "Check the disk that holds the data. " : "",
                    "If that work is only slow, raise --stall-timeout. The same command continues from the last "
                    "checkpoint."));
    std::_Exit(kExitFailed);
  }
}

}  // namespace lockstep
