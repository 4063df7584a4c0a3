// torch.distributed's operations on dense tensors of any strides, written once for CPUs and GPUs. Arguments have been
// checked. Lists of tensors are by rank.
#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "python/src/backend/channel.h"

namespace lockstep::backend {

using Tensors = std::vector<at::Tensor>;

enum class Reduction : std::uint8_t { kSum, kAverage, kProduct, kMin, kMax, kAnd, kOr, kXor };

void broadcast(Communicator& communicator, const at::Tensor& tensor, int root);

// Every other movement is a case of this one. An undefined tensor, or a list that ends early, means no transfer.
void all_to_all(Communicator& communicator, const Tensors& outputs, const Tensors& inputs);

void all_gather(Communicator& communicator, const Tensors& outputs, const at::Tensor& input);
void all_gather(Communicator& communicator, const at::Tensor& joined, const at::Tensor& input);
void gather(Communicator& communicator, const Tensors& outputs, const at::Tensor& input, int root);
void scatter(Communicator& communicator, const at::Tensor& output, const Tensors& inputs, int root);

void all_reduce(Communicator& communicator, const at::Tensor& tensor, Reduction reduction);
void reduce(Communicator& communicator, const at::Tensor& tensor, Reduction reduction, int root);
void reduce_scatter(Communicator& communicator, const at::Tensor& output, const Tensors& inputs, Reduction reduction);
void reduce_scatter(Communicator& communicator, const at::Tensor& output, const at::Tensor& joined,
                    Reduction reduction);

// Over a channel between two ranks.
void send(Channel& channel, const at::Tensor& tensor, int tag);
void receive(Channel& channel, const at::Tensor& tensor, int tag);

}  // namespace lockstep::backend
