#pragma once

#include <string>

#include "collectives/elements.h"
#include "collectives/shm/context.h"
#include "collectives/shm/shared_buffers.h"

namespace lockstep::shm {

// The all-reduce algorithms within a host. All three add in the order of local ranks, so they give the same bits.
class Reducer {
 public:
  Reducer(ShmContext& context, const SharedBuffers& buffers)
      : context_(context), buffers_(buffers), operands_(context.size()) {}

  [[nodiscard]] std::string algorithm(std::size_t bytes) const;

  // Returns the bytes that peers read from this rank, or that it wrote to them.
  std::size_t all_reduce(Elements elements);

 private:
  [[nodiscard]] bool is_small(std::size_t bytes) const;
  void one_shot(Elements elements, std::uint64_t signature);
  bool all_lie_at(SharedRange where, std::uint64_t signature);
  void in_place(Elements elements, SharedRange where, std::uint64_t signature);
  void staged(Elements elements, std::uint64_t signature);

  ShmContext& context_;
  const SharedBuffers& buffers_;
  std::vector<void*> operands_;  // By local rank.
};

}  // namespace lockstep::shm
