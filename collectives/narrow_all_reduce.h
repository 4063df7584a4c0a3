// Sums floats as integers of 8 or 16 bits, after IntSGD (Mishchenko et al., ICLR 2022). Each contribution is rounded
// stochastically within its block's range, and leaves room for the others, so the sum depends on no order. A block in
// which any contribution exceeds the range is summed whole instead.
//
// A step calls clear(), then add() and reduce() for each part, then reduce_overflows() and read().
#pragma once

#include "collectives/communicator.h"

namespace lockstep {

class NarrowAllReduce {
 public:
  // Collective. `count` and every `first` are multiples of kNarrowBlock. `ranges` is device memory with a float for
  // each block, the same on all ranks. Zeros make the first step travel whole.
  NarrowAllReduce(Communicator& communicator, std::size_t count, NarrowFormat format, DType whole_type, float* ranges);

  // These run in the queue of the device given, and the other two in the communicator's.
  void clear(Device& device);
  // Adds one contribution, times `factor`. If that is infinite, its blocks travel whole.
  void add(Device& device, std::size_t first, std::span<const float> values, float factor, std::uint64_t seed);
  void read(Device& device, float* totals);  // Leaves the blocks that overflowed as they are.
  void adapt_ranges(Device& device);         // To the totals that were last read.

  void reduce(std::size_t first, std::size_t count);
  void reduce_overflows(void* whole);  // `whole` has this rank's unrounded sums. It waits for the device.

 private:
  [[nodiscard]] NarrowBlocks blocks_from(std::size_t first) const;

  Communicator& communicator_;
  std::size_t blocks_;
  NarrowFormat format_;
  DType whole_type_;
  float* ranges_;
  Buffer words_;
  Buffer overflows_;
  Buffer next_ranges_;
  Buffer overflows_on_host_;
  Buffer places_on_host_;  // Of the blocks that overflowed.
  Buffer places_;
  Buffer gathered_;
};

}  // namespace lockstep
