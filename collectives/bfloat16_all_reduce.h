#pragma once

#include <vector>

#include "collectives/communicator.h"

namespace lockstep {

// An all-reduce of floats that sends half the bytes: values travel as bfloat16, and are summed in float by the one rank
// that owns them. So a value is rounded twice at any number of ranks, not once for each.
class Bfloat16AllReduce {
 public:
  explicit Bfloat16AllReduce(Communicator& communicator) : communicator_(communicator) {}

  void operator()(float* data, std::size_t count);

 private:
  Communicator& communicator_;
};

}  // namespace lockstep
