// A step's reduced gradients and running statistics, and the norms by which the host decides whether to commit it.
#pragma once

#include "worker/trainer/group.h"

namespace lockstep {

class Totals {
 public:
  Totals(Replica& replica, Group& group) : replica_(replica), group_(group) {}

  // Queues the norms and their copy to the host. The compute queue must already wait for the reductions.
  void measure();

  // The host must wait for measure() before the calls below. All ranks hold the same bits, so they agree.
  void read(const Vote& vote);
  [[nodiscard]] bool finite() const;
  [[nodiscard]] bool unproven_buffers_changed() const { return squares_[kUnprovenBuffers] > 0; }
  [[nodiscard]] double norm() const { return std::sqrt(squares_[kGradients]); }
  [[nodiscard]] const float* running_stats() const { return update_.all_dense.data() + update_.all_dense.size(); }
  [[nodiscard]] Update& update() { return update_; }

  // Runs a script's parameter hooks on the reduced gradients times `scale`, and measures the result again.
  void run_hooks(double scale, const Vote& vote);

 private:
  enum Part : std::uint8_t { kGradients, kProvenBuffers, kUnprovenBuffers, kParts };

  void queue_summary();
  void read_squares(const Vote& vote);

  Replica& replica_;
  Group& group_;
  Buffer summary_;  // A SquareSum for each part, then each table's count of rows.
  Buffer summary_on_host_;
  std::array<double, kParts> squares_{};
  std::vector<Rows> rows_;
  Update update_;
};

}  // namespace lockstep
