// How the contributions of micro-batches are summed: as floats, or as fixed point, whose sums do not depend on order.
#pragma once

#include <memory>

#include "kernels/device.h"
#include "worker/state/counters.h"

namespace lockstep {

class Accumulator {
 public:
  virtual ~Accumulator() = default;

  [[nodiscard]] virtual DType type() const = 0;  // Of the sums.

  // The loss is divided by `divisor`, which would cost fixed-point gradients their precision, so they are scaled up
  // again as they are added. Returns that scale factor.
  virtual double begin_attempt(std::size_t micro_batches, double divisor) = 0;

  virtual void add(void* sums, const float* values, std::size_t count) = 0;
  virtual void add_gradient(void* sums, const float* values, std::size_t count) = 0;
  virtual void add_rows(RowMerger& sums, TableShape table, const std::int64_t* ids, const float* values,
                        std::size_t count) = 0;

  // Returns the sums as floats. Fixed-point sums are converted into `scratch`, which grows as needed.
  virtual const float* totals(const void* sums, std::size_t count, Buffer& scratch) = 0;

  virtual void report_faults(std::int64_t* /*word*/) {}  // Copies this attempt's FixedPointFault bits to device memory.
  virtual void widen() {}  // Coarsens the scale for the redo, after an overflow on any rank.
  virtual void end_step() {}
};

std::unique_ptr<Accumulator> make_float_accumulator(Device& device);
std::unique_ptr<Accumulator> make_fixed_point_accumulator(Device& device, Counters& counters);

}  // namespace lockstep
