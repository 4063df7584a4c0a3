// A step's summed gradients and statistics, and what the host must know of them to judge it.
#pragma once

#include "worker/trainer/group.h"

namespace lockstep {

class Totals {
 public:
  Totals(Replica& replica, Group& group) : replica_(replica), group_(group) {}

  // Queues the measuring, and the figures' way to the host. The compute queue must be waiting for the reductions.
  void measure();

  // All that follows needs the host to have waited for that. All ranks hold the same bits, so they agree without a
  // vote.
  void read(const Vote& vote);
  [[nodiscard]] bool finite() const;
  [[nodiscard]] bool unproven_buffers_changed() const { return squares_[kUnprovenStatistics] > 0; }
  [[nodiscard]] double norm() const { return std::sqrt(squares_[kGradients]); }
  [[nodiscard]] const float* statistics() const { return update_.all_dense.data() + update_.all_dense.size(); }
  [[nodiscard]] Update& update() { return update_; }

  // Runs the hooks that a script has on its parameters, on the totals times `scale`, and measures what they leave.
  void run_hooks(double scale);

 private:
  enum Part : std::uint8_t { kGradients, kProvenStatistics, kUnprovenStatistics, kParts };

  void queue_figures();
  void read_squares();

  Replica& replica_;
  Group& group_;
  Buffer figures_;  // A SquareSum for each part, then each table's count of rows.
  Buffer figures_on_host_;
  std::array<double, kParts> squares_{};
  std::vector<Rows> rows_;
  Update update_;
};

}  // namespace lockstep
