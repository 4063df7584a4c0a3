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

constexpr Seconds kGlance{0.5};

// Loading the data, saving and a user's callbacks may rightly take longer than any step.
constexpr auto kPhasesOfAStep = std::to_array<std::string_view>({"input", "forward", "backward", "evaluation"});

}  // namespace

HangWatchdog::HangWatchdog(Seconds stall, LivenessFile& sign_of_life, Log& log)
    : stall_(stall),
      sign_of_life_(sign_of_life),
      log_(log),
      thread_([this](const std::stop_token& stop) { watch(stop); }) {}

// Counts glances rather than reading a clock, so that time in which the process was suspended is left out.
void HangWatchdog::watch(const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock{mutex};
  std::condition_variable_any stopped;
  Seconds still{};
  while (!stopped.wait_for(lock, stop, kGlance, [&] { return stop.stop_requested(); })) {
    still = moved_.exchange(false) ? Seconds{} : still + kGlance;
    const std::string_view phase = phase_.load();
    if (phase == "loading") sign_of_life_.show();
    const Seconds warning = stall_ * 1.5;  // A peer that waits for this worker gives up sooner, and says more.
    if (phase.empty() || still < warning) continue;
    const std::string what = text("the worker on ", host_name(), " has made no progress for ", still.count(),
                                  " s, in step ", step_.load(), " (", phase, ")");
    if (still - kGlance < warning) log_.warn(what);
    if (still < 2 * stall_ || std::ranges::count(kPhasesOfAStep, phase) == 0) continue;
    log_.error(text(what, ", and ends itself. ", phase == "input" ? "Check the disk that holds the data. " : "",
                    "If that work is only slow, raise --stall-timeout. The same command continues from the last "
                    "checkpoint."));
    std::_Exit(kExitFailed);
  }
}

}  // namespace lockstep
