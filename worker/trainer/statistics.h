// The buffers that a forward pass changes, such as BatchNorm's running mean. Every micro-batch starts from the same
// values, and their changes are averaged once a step, so the result does not depend on which rank ran what.
#pragma once

#include <span>
#include <vector>

#include "worker/task/task.h"
#include "worker/trainer/accumulator.h"

namespace lockstep {

class Statistics {
 public:
  // Moves the buffers into one block for each type, so that each operation here is one kernel rather than one a layer.
  explicit Statistics(std::span<const ModelBuffer> buffers);

  [[nodiscard]] std::size_t count() const { return count_; }

  void remember();  // The values that the step starts from.
  void restore();

  // Adds the change since remember(), weighted by `samples`, to count() sums; then restores.
  void collect(Accumulator& accumulator, std::byte* sums, std::int64_t samples);
  void commit(const float* totals, std::int64_t samples);

 private:
  struct Block {
    at::Tensor live;
    at::Tensor start;
    at::Tensor change;  // Float.
    std::size_t offset = 0;
  };

  std::vector<Block> blocks_;
  std::size_t count_ = 0;
};

}  // namespace lockstep
