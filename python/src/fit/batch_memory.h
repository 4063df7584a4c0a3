// A loader's large tensors reach the trainer in shared memory, which is used again once both have let go of it.
#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <vector>

#include "collectives/shm/segment.h"

namespace lockstep {

// Each end has its own mapping of the same segments, by slot.
using BatchSegments = std::vector<std::shared_ptr<shm::Segment>>;

// The trainer's end. It takes over the hold that BatchMemory::hand_over() added.
at::Tensor tensor_in(const std::shared_ptr<shm::Segment>& segment, at::IntArrayRef sizes, at::ScalarType type);

// The loader's end.
class BatchMemory {
 public:
  struct Place {
    std::int64_t slot = -1;               // If the tensor must travel through the socket.
    const shm::Segment* fresh = nullptr;  // If the trainer has yet to map it.
  };

  void set_sharing(bool sharing) { sharing_ = sharing; }

  // For a collate function to write into. It is private memory if it is small, or if none can be shared.
  at::Tensor empty(at::IntArrayRef sizes, at::ScalarType type);

  Place hand_over(const at::Tensor& plain);  // Copies it, unless it came from empty().

 private:
  std::int64_t take_slot(std::size_t bytes);  // With one hold on it, or -1.

  bool sharing_ = false;
  BatchSegments segments_;
  std::vector<bool> is_fresh_;
};

}  // namespace lockstep
