#pragma once

#include "worker/task/task.h"

namespace torch::nn {
class Module;
}

namespace lockstep {

// A module's parameters and buffers, under their state_dict names. An Embedding or EmbeddingBag with sparse(true) is a
// table. Weight decay spares tensors of one dimension: biases and the scales of normalisations.
ModelTensors tensors_of(const torch::nn::Module& module);

}  // namespace lockstep
