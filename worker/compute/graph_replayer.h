#pragma once

#include <map>

#include "worker/compute/compute.h"

namespace lockstep {

// Runs a forward and backward pass, or replays a recording of it that was made for a batch of the same shapes. It is
// for models so small that a GPU would otherwise wait for the host.
class GraphReplayer {
 public:
  using Pass = std::function<Loss(const Batch&)>;

  explicit GraphReplayer(Compute& compute) : compute_(compute) {}

  Loss run(const Batch& batch, const Pass& pass);  // The loss is valid until the next call.

 private:
  struct Recording {
    int passes = 0;
    Batch input;
    Loss loss;
    std::unique_ptr<Graph> graph;  // Last, so that it is gone before the tensors that it uses.
  };

  Compute& compute_;
  std::map<std::vector<std::int64_t>, Recording> recordings_;
};

}  // namespace lockstep
