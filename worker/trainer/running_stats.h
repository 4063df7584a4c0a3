// The buffers that a forward pass changes, such as BatchNorm's running mean. Every micro-batch starts from the same
// values, and their changes are averaged once a step, so the result does not depend on which rank ran what.
#pragma once

#include <span>
#include <vector>

#include "worker/trainer/accumulator.h"
#include "worker/trainer/tensor_layout.h"

namespace lockstep {

class RunningStats {
 public:
  // Moves the buffers into one block for each type, so that each operation here is one kernel rather than one a layer.
  // The buffers named in `unproven` come last.
  RunningStats(std::span<const NamedTensor> buffers, std::span<const std::string> unproven);

  [[nodiscard]] std::size_t count() const { return count_; }
  [[nodiscard]] std::size_t proven_count() const { return proven_count_; }

  void reclaim_moved();  // Moves a buffer that was given other memory back into its block. Throws InputError.
  void snapshot();       // Saves the values that the step starts from.
  void restore();

  // Adds the change since snapshot(), weighted by `samples`, to count() sums; then restores.
  void collect(Accumulator& accumulator, std::byte* sums, std::int64_t samples);
  void commit(const float* totals, std::int64_t samples);  // Applies the mean change.

  [[nodiscard]] std::vector<NamedTensor> unproven_changes() const;  // Since snapshot(), as doubles on the CPU.

 private:
  struct Block {
    at::Tensor live;
    at::Tensor start;
    at::Tensor change;  // Float.
    std::size_t offset = 0;
  };

  struct Member {
    NamedTensor buffer;
    at::Tensor place;  // In its block's live values.
    std::size_t block = 0;
  };

  std::vector<Block> blocks_;
  std::vector<Member> members_;
  std::size_t count_ = 0;
  std::size_t proven_count_ = 0;
};

}  // namespace lockstep
