// torch.distributed's operations on dense tensors of any strides, written once for CPUs and GPUs. Arguments have been
// checked. Lists of tensors are by rank.
#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <vector>

#include "collectives/communicator.h"

namespace lockstep::backend {

using Tensors = std::vector<at::Tensor>;

enum class Reduction : std::uint8_t { kSum, kAverage, kProduct, kMin, kMax, kAnd, kOr, kXor };

inline const char* name_of(Reduction reduction) {
  return std::array{"SUM", "AVG", "PRODUCT", "MIN", "MAX", "BAND", "BOR", "BXOR"}[static_cast<std::size_t>(reduction)];
}

void broadcast(Communicator& communicator, const at::Tensor& tensor, int root);

// Gather and scatter are cases of this. An undefined tensor, or a list that ends early, means no transfer.
void all_to_all(Communicator& communicator, const Tensors& outputs, const Tensors& inputs);
Tensors only_for(int rank, const at::Tensor& tensor);

void all_gather(Communicator& communicator, const Tensors& outputs, const at::Tensor& input);
void all_gather(Communicator& communicator, const at::Tensor& joined, const at::Tensor& input);

void all_reduce(Communicator& communicator, const at::Tensor& tensor, Reduction reduction);
void reduce(Communicator& communicator, const at::Tensor& tensor, Reduction reduction, int root);
void reduce_scatter(Communicator& communicator, const at::Tensor& output, const Tensors& inputs, Reduction reduction);
void reduce_scatter(Communicator& communicator, const at::Tensor& output, const at::Tensor& joined,
                    Reduction reduction);

}  // namespace lockstep::backend
