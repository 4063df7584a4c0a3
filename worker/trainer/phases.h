#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "worker/compute/card_timer.h"

namespace lockstep {

// kWaiting is never entered. It is the part of kCommunication that settle() attributes to waiting for a slower rank.
enum class Phase : std::uint8_t {
  kInput,
  kForward,
  kBackward,
  kCommunication,
  kWaiting,
  kUpdate,
  kEvaluation,
  kSaving,
  kOther
};

inline constexpr std::array kPhaseNames{"input",  "forward",    "backward", "communication", "waiting",
                                        "update", "evaluation", "saving",   "other"};

struct PhaseSeconds {
  std::array<double, kPhaseNames.size()> by_phase{};

  double& operator[](Phase phase) { return by_phase[static_cast<std::size_t>(phase)]; }
  double operator[](Phase phase) const { return by_phase[static_cast<std::size_t>(phase)]; }
  [[nodiscard]] double total() const;
};

// The seconds from one vote to the next.
struct Lap {
  double all = 0;
  double busy = 0;  // Outside collectives.
};

struct PhaseSpan {
  double begin = 0;  // As steady_seconds() gives it.
  double end = 0;
  Phase phase = Phase::kOther;
  bool on_card = false;
};

double steady_seconds();

// Assigns every moment of the training thread to exactly one phase, so the phases add up to the wall time.
//
// With a GPU, the thread runs ahead of the work that it queues, so a phase lasts from when the GPU reaches its start
// until the GPU reaches its end. Those times are read later, and nothing ever waits for them.
class PhaseClock {
 public:
  using Listener = std::function<void(const char* phase)>;

  explicit PhaseClock(std::function<double()> now = steady_seconds);

  void listen(Listener listener) { listener_ = std::move(listener); }
  void follow(std::unique_ptr<CardTimer> card);  // Null on a CPU.

  void enter(Phase phase);
  void restart();

  [[nodiscard]] PhaseSeconds seconds();
  [[nodiscard]] double computing_seconds() const;  // In forward and backward, up to the last settle().

  // Ranks leave a vote together, so a rank that was busy for less time than the busiest has waited the difference.
  // lap() goes into the vote, and settle() takes the maxima over all ranks. With a GPU, the busy time is that of the
  // previous lap, since the GPU has not finished this one.
  [[nodiscard]] Lap lap();
  void settle(Lap longest);
  [[nodiscard]] double take_agreed_seconds();  // Of the laps since the last call. The same on all ranks.

  void keep_spans() { keeps_spans_ = true; }
  [[nodiscard]] bool keeps_spans() const { return keeps_spans_; }
  [[nodiscard]] std::vector<PhaseSpan> take_spans();  // Also stops keeping them.

 private:
  struct Mark {
    Phase phase;
    double queued_at;
  };

  void record_elapsed();
  void read_card();
  void relabel_as_waiting(double seconds);

  std::function<double()> now_;
  Listener listener_;
  Phase phase_ = Phase::kOther;
  double recorded_until_;
  PhaseSeconds on_host_;
  double waited_ = 0;

  PhaseSeconds at_last_vote_;
  Lap own_lap_;
  double agreed_seconds_ = 0;

  std::unique_ptr<CardTimer> card_;
  std::deque<Mark> marks_;
  double card_reached_ = 0;  // When the GPU passed the first mark, by the host's clock.
  PhaseSeconds on_card_;
  PhaseSeconds on_card_at_last_vote_;
  double card_was_busy_ = 0;

  bool keeps_spans_ = false;
  std::vector<PhaseSpan> spans_;
  std::size_t spans_settled_ = 0;
};

}  // namespace lockstep
