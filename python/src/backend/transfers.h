// Tagged sends and receives, over a channel between two hosts.
#pragma once

#include <functional>

#include "python/src/backend/channel.h"

namespace lockstep::backend {

void send(Channel& channel, const at::Tensor& tensor, int tag);
void receive(Channel& channel, const at::Tensor& tensor, int tag);
bool receive_if_sent(Channel& channel, const at::Tensor& tensor, int tag);

enum class Direction : std::uint8_t { kOut, kIn };

// Makes an operation that gives `transfer` the tensor, or for one on a GPU its copy on the host. Transfers finish in no
// fixed order, so over NCCL they could not keep the one order of launches that it requires.
std::function<void(Channel&)> on_host(const at::Tensor& tensor, Direction direction,
                                      std::function<void(Channel&, const at::Tensor&)> transfer);

}  // namespace lockstep::backend
