#pragma once

#include <cstdint>
#include <limits>

namespace lockstep {

// The scalars of a run's state. All ranks hold the same.
struct Counters {
  static constexpr std::int64_t kFinestFixedPoint = 36;

  std::int64_t step = 0;     // Steps finished, skipped ones included.
  std::int64_t updates = 0;  // Steps that changed the weights.
  std::int64_t skipped_in_a_row = 0;
  std::int64_t skipped_samples = 0;

  std::int64_t stream_epochs = 0;       // The epochs of a stream that have ended,
  std::int64_t stream_epoch_began = 0;  // and the step with which the last of them did.

  std::int64_t loss_scale_exponent = 0;
  std::int64_t steps_at_this_loss_scale = 0;
  std::int64_t fixed_point_exponent = kFinestFixedPoint;

  std::int64_t evaluated_at = 0;
  double best_loss = std::numeric_limits<double>::infinity();  // Of the watched metric, negated if higher is better.
  std::int64_t evaluations_since_best = 0;

  std::int64_t ended_early_at = 0;  // The step at which a callback finished the run.
  std::int64_t finished_at = 0;     // Set last, once the run's results are on disk.
};

}  // namespace lockstep
