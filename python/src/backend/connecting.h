// Makes communicators, with PyTorch's store as the bootstrap. All ranks of a communicator call its function together.
#pragma once

#include <c10/core/Stream.h>

#include <functional>

#include "collectives/communicator.h"
#include "python/src/backend/group_context.h"

namespace lockstep::backend {

// The whole group connects first and runs the start-up test, whose choice of transport holds for all later routes.
std::unique_ptr<Communicator> connect_hosts(GroupContext& group, Route route);

// Whether the sender has begun to connect.
bool is_connecting(const GroupContext& group, Route route);

struct GpuCommunicators {
  std::unique_ptr<Communicator> gpus;   // Its work goes on the stream.
  std::unique_ptr<Communicator> hosts;  // For comparing call signatures.
};

GpuCommunicators connect_gpus(GroupContext& group, c10::Stream stream,
                              const std::function<void(const std::string&)>& before_abort);

}  // namespace lockstep::backend
