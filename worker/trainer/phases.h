#pragma once

#include <array>
#include <cstdint>
#include <functional>

#include "base/clock.h"

namespace lockstep {

enum class Phase : std::uint8_t { kInput, kCompute, kCommunication, kUpdate, kEvaluation, kSaving, kOther };

inline constexpr std::array kPhaseNames{"input", "compute", "communication", "update", "evaluation", "saving", "other"};

// Gives every moment of the training thread to exactly one phase, so the phases add up to the wall time.
class PhaseClock {
 public:
  using Listener = std::function<void(const char* phase)>;

  void listen(Listener listener) { listener_ = std::move(listener); }

  void enter(Phase phase) {
    seconds_[index(phase_)] += since_change_.lap();
    phase_ = phase;
    if (listener_) listener_(kPhaseNames[index(phase)]);
  }

  void restart() {
    enter(Phase::kOther);
    seconds_ = {};
  }

  [[nodiscard]] double seconds(Phase phase) const {
    return seconds_[index(phase)] + (phase == phase_ ? since_change_.seconds() : 0);
  }

 private:
  static std::size_t index(Phase phase) { return static_cast<std::size_t>(phase); }

  std::array<double, kPhaseNames.size()> seconds_{};
  Phase phase_ = Phase::kOther;
  Stopwatch since_change_;
  Listener listener_;
};

}  // namespace lockstep
