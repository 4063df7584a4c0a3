// The named parts of a script's loss, which are logged beside it.
#pragma once

#include <map>

#include "collectives/host_values.h"
#include "worker/task/task.h"

namespace lockstep {

// Tensors of one element, so that the host need not wait for them during the step.
struct LossPart {
  std::string name;
  at::Tensor total;
  at::Tensor weight;
};

using LossParts = std::map<std::size_t, std::vector<LossPart>>;  // By micro-batch.

// Collective. Each part's mean over the batch, added up in the order of the micro-batches.
std::map<std::string, double> mean_loss_parts(const LossParts& mine, HostValues& host);

}  // namespace lockstep
