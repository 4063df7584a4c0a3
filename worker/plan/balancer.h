// Shares work by speed once a gap has lasted and moving work would pay. Pure, so all ranks decide alike.
//
// A rank that gets little work measures slower than it is, as part of a pass's time is fixed, and one that gets none
// cannot be measured. So while shares are unequal, an occasional trial step has equal ones.
#pragma once

#include <optional>

#include "worker/plan/planner.h"
#include "worker/plan/speed_gauge.h"

namespace lockstep {

class Balancer {
 public:
  // If not `enabled`, it only measures.
  Balancer(Planner& planner, bool enabled);

  // Takes each rank's effort in `step`, and the time of a whole step. Returns whether it has changed the shares.
  bool observe(std::int64_t step, std::span<const Effort> efforts, double step_seconds);

  [[nodiscard]] double speed_of(int rank) const { return speeds_[rank]; }      // As measured. The usual speed is 1.
  [[nodiscard]] const std::vector<double>& shares() const { return shares_; }  // A full share is 1.

 private:
  // Shares that would have paid in each window since they were proposed.
  struct Proposal {
    std::vector<double> loads;
    std::vector<std::vector<double>> speeds;  // By rank and window.
    std::int64_t steps = 0;
    double seconds = 0;
  };

  bool judge_window(std::int64_t step, double step_seconds);
  bool judge_trial(std::span<const Effort> efforts);
  [[nodiscard]] bool would_pay(std::span<const double> loads, double step_seconds) const;
  [[nodiscard]] bool has_lasted(const Proposal& proposal) const;
  [[nodiscard]] bool shares_are_equal() const;
  void adopt(std::vector<double> shares);
  void plan_trial(std::int64_t step, std::int64_t steps_ahead);

  Planner& planner_;
  bool enabled_;
  SpeedGauge gauge_;
  std::vector<double> speeds_;
  std::vector<double> shares_;
  std::vector<double> first_shares_;  // By rank: its speed when it last had a full share.
  std::vector<double> loads_;         // Each rank's cost in a step under shares_. Empty until needed.
  std::vector<double> step_seconds_;  // Of this window.
  std::optional<Proposal> proposal_;
  std::int64_t trial_step_ = 0;
  std::int64_t steps_between_trials_ = 0;
};

}  // namespace lockstep
