#pragma once

#include <vector>

#include "collectives/communicator.h"

namespace lockstep {

// An all-reduce of floats that sends half the bytes: values travel as bfloat16, and the rank that owns them sums them
// in float. A value is therefore rounded only twice, however many ranks there are.
class Bfloat16AllReduce {
 public:
  explicit Bfloat16AllReduce(Communicator& communicator) : communicator_(communicator) {}

  void operator()(float* data, std::size_t count);

 private:
  void reduce_block(float* data, std::size_t count);

  Communicator& communicator_;
  Buffer rounded_;   // The block: first this rank's values, then the sums.
  Buffer arrivals_;  // Each peer's values for the part that this rank owns.
  std::vector<Send> sends_;
  std::vector<Receive> receives_;
};

}  // namespace lockstep
