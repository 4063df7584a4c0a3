// Tagged sends and receives, over a channel between two hosts.
#pragma once

#include <functional>

#include "python/src/backend/operation.h"

namespace lockstep::backend {

enum class Blocking : std::uint8_t { kNo, kYes };

void send(Channel& channel, const at::Tensor& tensor, int tag);

// Without blocking, returns false if the peer has not begun to send with this tag.
bool receive(Channel& channel, const at::Tensor& tensor, int tag, Blocking blocking = Blocking::kYes);

enum class Direction : std::uint8_t { kOut, kIn };

// Makes an operation that passes `transfer` the tensor, or a host copy if it is on a GPU. Sends and receives avoid
// NCCL, because they finish in no fixed order and NCCL requires the same order of launches on all ranks.
std::function<void(Channel&)> on_host(const at::Tensor& tensor, Direction direction,
                                      std::function<void(Channel&, const at::Tensor&)> transfer);

}  // namespace lockstep::backend
