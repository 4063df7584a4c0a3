#pragma once

#include "kernels/cuda/queue.h"

namespace lockstep::gpu {

// CUB's sort and selection, with their workspace. Each has one signature, as each instantiation is slow to compile.
class Ordering {
 public:
  struct Sorted {
    const std::uint64_t* keys;
    const std::uint32_t* positions;  // Each key's position in the input. Equal keys keep their order.
  };

  explicit Ordering(const Queue& queue);

  // Sorts keys no greater than `largest`. The result is valid until the next sort.
  Sorted sort(const std::uint64_t* keys, std::size_t count, std::uint64_t largest);

  // Writes the positions of the flags that are set, in order, and their number.
  void find_set(std::int64_t* positions, std::int64_t* found, const std::uint8_t* flags, std::size_t count);

 private:
  Queue queue_;
  Scratch keys_;
  Scratch unsorted_positions_;
  Scratch positions_;
  Scratch workspace_;
};

}  // namespace lockstep::gpu
